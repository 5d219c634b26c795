// Every variant of every rule, for tests and benchmarks that must cover them all.
#pragma once

#include <google/protobuf/text_format.h>

#include <array>
#include <stdexcept>
#include <string>

#include "gradserve/v1/optimizer.pb.h"

namespace gradserve {

// Parses protobuf's text format.
template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) {
    throw std::invalid_argument(text);
  }
  return message;
}

struct Variant {
  const char* name;
  const char* optimizer;
};

inline constexpr auto kVariants = std::to_array<Variant>({
    {"sgd", "sgd { lr: 0.01 }"},
    {"momentum", "sgd { lr: 0.01 momentum: 0.9 dampening: 0.2 }"},
    {"nesterov", "sgd { lr: 0.01 momentum: 0.9 nesterov: true }"},
    {"adagrad", "adagrad { lr: 0.1 eps: 1e-3 }"},
    {"adagrad_torch",
     "adagrad { lr: 0.1 eps: 1e-3 eps_in_sqrt: false initial_accumulator: 0.1 lr_decay: 0.01 }"},
    {"rmsprop", "rmsprop { eps: 1e-3 initial_accumulator: 1 }"},
    {"rmsprop_momentum", "rmsprop { lr: 0.001 momentum: 0.8 eps: 1e-3 eps_in_sqrt: false }"},
    {"rmsprop_centered", "rmsprop { rho: 0.99 centered: true }"},
    {"rmsprop_both", "rmsprop { lr: 0.001 momentum: 0.8 centered: true }"},
    {"adadelta", "adadelta {}"},
    {"adam", "adam { lr: 0.01 }"},
    {"adamw", "adamw { lr: 0.01 beta1: 0.8 beta2: 0.95 eps: 1e-3 }"},
    {"amsgrad", "adam { lr: 0.01 beta2: 0.9 amsgrad: true }"},
    {"sparse_adam", "adam { lr: 0.01 eps: 1e-2 eps_before_correction: true }"},
    {"ftrl", "ftrl { lr: 0.1 l1: 0.5 l2: 0.2 beta: 1 }"},
    {"rowadagrad", "rowadagrad { lr: 0.1 eps: 1e-3 }"},
    {"lion", "lion { lr: 0.001 }"},
    {"assign", "assign {}"},
});

}  // namespace gradserve
