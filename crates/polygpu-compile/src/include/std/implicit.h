// What nvcc has of `std` with no include.
#pragma once
#include "polygpu/std/algorithm.h"
#include "polygpu/std/cmath.h"
#include "polygpu/std/iterator.h"
#include "polygpu/std/numeric_limits.h"
#include "polygpu/std/stdint.h"
