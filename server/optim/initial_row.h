// A row's first values: a function of the table's seed and the key, with the same bits everywhere.
// Logs do not hold them, so the function must never change.
#pragma once

#include <cstdint>

#include "gradserve/v1/table.pb.h"
#include "proto/wire/isa.h"

namespace gradserve {

// Fills `table.dim()` floats.
void InitialRow(const v1::Table& table, uint64_t key, float* row, Isa isa = BestIsa());

}  // namespace gradserve
