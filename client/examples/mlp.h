// A 784-128-10 perceptron in Eigen. It computes gradients; the server applies them.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "client/examples/fashion_mnist.h"

namespace example {

using gradserve::Matrix;

struct Mlp {
  static constexpr int kHidden = 128;

  Matrix w1 = Matrix::Zero(kPixels, kHidden);
  Eigen::RowVectorXf b1 = Eigen::RowVectorXf::Zero(kHidden);
  Matrix w2 = Matrix::Zero(kHidden, kClasses);
  Eigen::RowVectorXf b2 = Eigen::RowVectorXf::Zero(kClasses);

  template <typename View>
  std::vector<View> Views() {
    return {{"w1", w1}, {"b1", b1}, {"w2", w2}, {"b2", b2}};
  }

  void Randomize(std::mt19937& random) {
    for (Matrix* weights : {&w1, &w2}) {
      std::normal_distribution<float> normal(0, std::sqrt(2 / static_cast<float>(weights->rows())));
      for (float& weight : weights->reshaped()) weight = normal(random);
    }
  }

  static Matrix Scaled(const auto& images) {
    return (images.template cast<float>().array() - 73) / 90;  // The pixels' mean and deviation.
  }
  Matrix Hidden(const Matrix& x) const { return ((x * w1).rowwise() + b1).cwiseMax(0); }
  Matrix Logits(const Matrix& hidden) const { return (hidden * w2).rowwise() + b2; }

  // Returns the mean cross-entropy of these rows, and writes its gradient.
  double Backward(const Dataset& data, const std::vector<int>& rows, Mlp& gradient) const {
    const Matrix x = Scaled(data.images(rows, Eigen::all));
    const Matrix hidden = Hidden(x);
    Matrix error = Logits(hidden);
    double loss = 0;
    for (Eigen::Index i = 0; i < error.rows(); ++i) {
      auto row = error.row(i).array();
      row = (row - row.maxCoeff()).exp();
      row /= row.sum();
      loss -= std::log(row(data.labels[rows[i]]));
      row(data.labels[rows[i]]) -= 1;
    }
    error /= static_cast<float>(rows.size());
    const Matrix hidden_error = (hidden.array() > 0).select(error * w2.transpose(), 0);
    gradient.w2.noalias() = hidden.transpose() * error;
    gradient.b2 = error.colwise().sum();
    gradient.w1.noalias() = x.transpose() * hidden_error;
    gradient.b1 = hidden_error.colwise().sum();
    return loss / static_cast<double>(rows.size());
  }

  double Accuracy(const Dataset& data) const {
    const Matrix logits = Logits(Hidden(Scaled(data.images)));
    int correct = 0;
    for (Eigen::Index i = 0; i < logits.rows(); ++i) {
      int predicted = 0;
      logits.row(i).maxCoeff(&predicted);
      correct += static_cast<int>(predicted == data.labels[i]);
    }
    return correct / static_cast<double>(logits.rows());
  }
};

}  // namespace example
