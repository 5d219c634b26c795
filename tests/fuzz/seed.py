"""Writes the data-file fuzzer's first inputs into a directory."""

import gzip
import json
import struct
import sys
from pathlib import Path

TABLE = {"name": "t", "dim": 1, "held": {"rows": "1"}}
SESSION = {"snapshot": {"tensors": [{"name": "w", "shape": ["2"]}], "tables": [TABLE]}}
HEADER = {
    "__metadata__": {"gradserve": json.dumps(SESSION)},
    "t/keys": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
    "t/values": {"dtype": "F32", "shape": [1, 1], "data_offsets": [8, 12]},
    "w": {"dtype": "BF16", "shape": [2], "data_offsets": [12, 16]},
}
LIBSVM = b"# c\n+1 qid:1 3:0.5 1:-2e3 3:1\r\n-1 1:4 99999999999:1\n"
CSV = '\ufeffTitle,\ntext,label\n"a ""b""\nc",a\nschön 好,b\n'.encode()

header = json.dumps(HEADER).encode()
seeds = [LIBSVM + b"\0", gzip.compress(LIBSVM) + b"\0", CSV + b"\0", CSV + b"\x80"]
seeds += [b"x y\t1,5\nz\t2\n\0", struct.pack("<Q", len(header)) + header + bytes(16) + b"S"]
for number, seed in enumerate(seeds):
    Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
