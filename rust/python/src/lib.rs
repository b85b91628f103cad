//! The Python binding: it converts arguments, calls the core without the GIL, and converts results
//! and errors. `python/orthofuse/_core.pyi` gives the types.

mod arguments;
mod arrays;
mod errors;
mod functions;
mod interrupt;
mod pose;
mod results;
mod tracking;

use pyo3::prelude::*;

/// With the system allocator, a small search spends a quarter of its time in allocation, and a
/// large one in page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Return the instruction set that the vector kernels use on this machine.
///
/// Returns
/// -------
/// str
///     Its name, such as ``"avx2"``. ``ORTHOFUSE_SIMD=off`` in the environment selects scalar code.
#[pyfunction(name = "instruction_set")]
fn get_instruction_set() -> String {
    orthofuse::get_instruction_set()
}

#[pymodule]
mod _core {
    use numpy::prelude::*;
    use pyo3::prelude::*;

    /// The `numpy` crate runs Python code on its first use, and panics on a `KeyboardInterrupt`
    /// there. So its first use is at import, and not in a later call.
    #[pymodule_init]
    fn initialise_module(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.py().import("numpy")?;
        numpy::PyArray1::from_vec(module.py(), vec![0.0]).try_readonly()?;
        module.add("REPORT_FIELDS", super::results::REPORT_FIELDS)?;
        module.add("PHASES", orthofuse::Phase::ALL.map(super::results::get_phase_name))
    }

    #[pymodule_export]
    use super::arguments::{Estimate, ModelHandle, check_objective};
    #[pymodule_export]
    use super::functions::association::associate_estimates;
    #[pymodule_export]
    use super::functions::kalman::{
        predict_state, prepare_measurement, smooth_history, update_state,
    };
    #[pymodule_export]
    use super::functions::linalg::{
        compress_residuals, compute_damped_step, compute_information_root, compute_qr_factor,
        compute_residual_cost, compute_slope, compute_squared_norm, factor_psd_matrix,
        inflate_system, solve_information_system, solve_newton_step, solve_transposed,
        whiten_system,
    };
    #[pymodule_export]
    use super::functions::log::filter_log;
    #[pymodule_export]
    use super::functions::{MultiviewModel, measure_pair_errors};
    #[pymodule_export]
    use super::functions::{
        algorithm1, fuse, fuse_batch, fuse_top, multichromatic_pair, register, resolve_estimates,
        resolve_sources, verify,
    };
    #[pymodule_export]
    use super::get_instruction_set;
    #[pymodule_export]
    use super::pose::{
        compute_temporal_prior, count_confident_peaks, estimate_pose_scales, group_frame_peaks,
        merge_duplicate_peaks, merge_instance_fragments, score_pose_rows,
    };
    #[pymodule_export]
    use super::results::{ResolvedCoordinates, Solution};
    #[pymodule_export]
    use super::tracking::{
        CellColours, ColourModel, CorrelationFilter, Spectrum, compute_cell_features,
    };
    #[pymodule_export]
    const MAX_MAGNITUDE: f64 = orthofuse::MAX_MAGNITUDE;
    #[pymodule_export]
    const MAX_VALUES: usize = orthofuse::MAX_VALUES;
    #[pymodule_export]
    const MAX_POSE_LAG: usize = orthofuse_pose::costs::temporal::MAX_LAG;
    #[pymodule_export]
    const TYPICAL_LOG_ODDS: f32 = orthofuse_pose::peaks::TYPICAL_LOG_ODDS;
    #[pymodule_export]
    const CONFIDENT_LOG_ODDS: f32 = orthofuse_pose::peaks::CONFIDENT_LOG_ODDS;
    #[pymodule_export]
    const NULL_PIVOT: f64 = orthofuse::linalg::NULL_PIVOT;
    #[pymodule_export]
    const WEAK_PIVOT: f64 = orthofuse::linalg::WEAK_PIVOT;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
