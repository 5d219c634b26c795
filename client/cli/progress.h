// The progress of a long transfer, for a person at a terminal.
#pragma once

#include <unistd.h>

#include <iostream>

#include "client/cpp/request.h"
#include "proto/wire/text.h"

namespace gradserve::cli {

// Reports on stderr: each percent on a terminal, and elsewhere each tenth of a large transfer.
inline Progress ShowProgress(const char* verb) {
  const bool terminal = isatty(STDERR_FILENO) != 0;
  return [=, shown = size_t{0}](size_t done, size_t total) mutable {
    if (total == 0 || (!terminal && total < (64 << 20))) return;
    const size_t percent = terminal ? 100 * done / total : 10 * done / total * 10;
    if (std::exchange(shown, percent) == percent) return;
    std::cerr << verb << " " << percent << "% of " << BytesText(total)
              << (terminal && done < total ? "\r" : "\n");
  };
}

}  // namespace gradserve::cli
