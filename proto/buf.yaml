version: v2
lint:
  use:
    - STANDARD
  ignore:
    - grpc/health # the standard fixes these names
