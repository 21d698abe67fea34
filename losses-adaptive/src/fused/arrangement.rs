//! Seeing any broadcast of latents as a matrix with one pair of latents in each column.

use tensor_core::{Result, Shape, Tensor};

/// An order of the residuals' axes in which those that share the latents come first.
#[derive(Clone)]
pub(crate) struct Arrangement {
    residuals: Shape,
    /// The latents' shapes, broadcast against each other.
    latents: Shape,
    order: Vec<usize>,
}

impl Arrangement {
    /// `latents` must broadcast to `residuals`.
    pub(super) fn new(residuals: &Shape, latents: &Shape) -> Self {
        let leading = residuals.len().saturating_sub(latents.len());
        let mut order: Vec<usize> = (0..residuals.len()).collect();
        order.sort_by_key(|&axis| axis >= leading && latents[axis - leading] != 1);
        Self { residuals: residuals.clone(), latents: latents.clone(), order }
    }

    /// The residuals in this order. With the usual layout, nothing is copied.
    pub(super) fn arrange(&self, residuals: Tensor) -> Result<Tensor> {
        residuals.permute(self.order.iter().copied())?.contiguous()
    }

    /// Weights that broadcast to the residuals, in this order. The CUDA kernel takes them with any strides.
    pub(super) fn arrange_weights(&self, weights: Tensor) -> Result<Tensor> {
        let weights = weights.expand(&self.residuals)?;
        if weights.is_cuda() { weights.permute(self.order.iter().copied()) } else { self.arrange(weights) }
    }

    /// The reverse of [`Arrangement::arrange`], as a view.
    pub(super) fn restore(&self, arranged: Tensor) -> Result<Tensor> {
        let mut inverse: Vec<usize> = (0..self.order.len()).collect();
        inverse.sort_by_key(|&place| self.order[place]);
        arranged.permute(inverse)
    }

    /// A latent's value for each column, or its only value.
    pub(super) fn columns(&self, latent: &Tensor) -> Result<Tensor> {
        if latent.len() == 1 { latent.contiguous() } else { latent.expand(&self.latents)?.contiguous() }
    }

    /// The gradient of a latent of this shape, from any number of partial sums for each column.
    pub(super) fn gather(&self, sums: Tensor, shape: &Shape) -> Result<Tensor> {
        if sums.len() == shape.element_count()? && !sums.is_empty() {
            return sums.reshape(shape);
        }
        let parts = sums.len() / self.latents.element_count()?.max(1);
        let stacked: Shape = [parts].into_iter().chain(self.latents.iter().copied()).collect();
        sums.reshape(stacked)?.sum_to(shape)
    }
}
