//! `tapeworks._native`: functions of arrays that can give their gradients. The package's Python code checks the arguments
//! and gives them their public form.

mod adaptive;
#[allow(unsafe_code)]
mod arrays;
mod clouds;
mod function;
mod scores;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::adaptive::{adaptive, dct, general_loss, initial_latents};
    #[pymodule_export]
    use super::clouds::{ball_query, chamfer, emd, farthest_points, knn, sinkhorn};
    #[pymodule_export]
    use super::function::Function;
    #[pymodule_export]
    use super::scores::scores;

    /// Gives the freed memory that is kept for the next call back to the system.
    #[pyo3::pyfunction]
    fn empty_cache() {
        tensor_core::memory::empty_cache();
    }
}
