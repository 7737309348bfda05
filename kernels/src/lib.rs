//! Threaded SIMD matrix products and element-wise loops.
