// Cuts one request into a request for each shard. They point into the whole one. Pure functions.
#pragma once

#include <vector>

#include "client/cpp/request.h"
#include "client/cpp/shards/catalog.h"
#include "client/cpp/shards/lineup.h"

namespace gradserve {

// For each shard, where its keys are among those of one v1::Rows.
using Positions = std::vector<std::vector<uint32_t>>;

// Those of an Open or an Edit that have data, in its order.
std::vector<const v1::Tensor*> UploadedTensors(const v1::ExchangeRequest& header);

// An Open, without its values.
std::vector<Request> ScatterJoin(v1::ExchangeRequest open, const Lineup& lineup);

// An Open, an Edit, or any call that has neither data nor a selection.
std::vector<Request> ScatterUpload(const Request& whole, const Lineup& lineup);

// A Step or a Pull, whose tensor ids `catalog` has. Sets `lookups` for gathering the reply.
std::vector<Request> ScatterStep(const Request& whole, const Lineup& lineup, const Catalog& catalog,
                                 std::vector<Positions>& lookups);

}  // namespace gradserve
