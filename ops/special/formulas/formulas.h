#pragma once

// All of list.h.

#include "special/formulas/bessel.h"
#include "special/formulas/incomplete_gamma.h"
#include "special/formulas/list.h"
#include "special/formulas/polynomials.h"
