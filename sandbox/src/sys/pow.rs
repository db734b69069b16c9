//! tokio's scheduler calls `pow`, and nothing else needs the shared maths library, whose loading is 3% of a launch.

// SAFETY: it is C's function of this name, but for `errno`, which Rust's callers do not read.
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}

/// The calls appear only after the optimiser has dropped what seems unused.
#[used]
static KEPT: extern "C" fn(f64, f64) -> f64 = pow;
