//! Dense square-root algebra, on one thread.
//!
//! A *root* of a matrix is any L for which it is `L Lᵀ`. An *equation* is a column `[a; t]` that
//! represents the cost `(a · w - t)²`. Matrices are nalgebra's, in column order, and so are the QR
//! and singular value decompositions. Products and Cholesky factors, which take most of the time,
//! are vector loops: nalgebra's are not compiled for the processor's instruction set.

/// Compiles `$body` for each instruction set, and with unrolled loops for the smallest `$size`s,
/// whose time is otherwise overhead.
macro_rules! dispatch_size {
    ($size:ident => $body:expr) => {
        match $size {
            3 => {
                let $size = 3;
                $body
            }
            4 => {
                let $size = 4;
                $body
            }
            _ => $crate::kernels::dispatch_simd!($body),
        }
    };
}

mod cholesky;
mod information;
mod products;
mod roots;

pub(crate) use cholesky::add_rank_one;
pub use cholesky::{compute_cholesky, compute_psd_root};
pub(crate) use information::eliminate_equation;
pub use information::{compute_information_root, solve_augmented_root};
pub use products::{
    compute_dot_product, compute_gram, divide_by_transposed, multiply_matrices, multiply_vector,
};
pub use roots::{compress_equations, scatter_rows, triangularise_root};
pub(crate) use roots::{compress_root, has_strong_pivots, join_columns};

pub type Matrix = nalgebra::DMatrix<f64>;
pub type Vector = nalgebra::DVector<f64>;

/// A squared pivot below this fraction of its diagonal entry is rounding error.
pub const NULL_PIVOT: f64 = 1e-14;
/// Below this fraction of its diagonal entry, a squared pivot of normal equations has under 7 digits.
pub const WEAK_PIVOT: f64 = 1e-9;
