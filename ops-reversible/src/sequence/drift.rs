//! Telling how far a rebuilt input is from the real one, which is gone.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use autograd::Fingerprint;
use tensor_core::{Result, Tensor, ensure};

const CURE: &str = "keep some inputs with `keep_every`, or make the layers better conditioned (a norm in F and G, \
                    smaller weights); a layer of your own may also have a wrong inverse";

#[derive(Debug)]
pub(super) struct DriftCheck {
    warn_above: f64,
    fail_above: f64,
    has_warned: AtomicBool,
}

/// What the rebuilt input of a stretch of layers is held against.
pub(super) struct Target {
    input: Fingerprint,
    /// What the error is relative to.
    norm: f64,
}

impl Default for DriftCheck {
    fn default() -> Self {
        Self { warn_above: 1e-4, fail_above: 1e-2, has_warned: false.into() }
    }
}

impl DriftCheck {
    pub(super) fn new(warn_above: f64, fail_above: f64) -> Result<Self> {
        ensure!(
            0.0 <= warn_above && warn_above <= fail_above,
            Argument,
            "drift_limits: the limits must be in order and not negative, got {warn_above} and {fail_above}"
        );
        Ok(Self { warn_above, fail_above, ..Self::default() })
    }

    pub(super) fn judge(&self, target: &Target, rebuilt: &[Tensor], input: impl Display) -> Result<()> {
        let distance = target.input.distance(&Fingerprint::of(rebuilt)?);
        let drift = if distance == 0.0 { 0.0 } else { distance / target.norm };
        ensure!(
            drift.is_finite() && drift <= self.fail_above,
            Numerical,
            "{input} was rebuilt with a relative error of about {drift:.1e}, past the limit of {:e}, so the gradients \
             would be wrong; {CURE}",
            self.fail_above
        );
        if drift > self.warn_above && !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                drift,
                "reversible sequence: {input} was rebuilt with a relative error of about {drift:.1e}, and the \
                 gradients may be further off; {CURE}"
            );
        }
        Ok(())
    }
}

impl Target {
    /// `None` if the forward pass was not finite itself. That shows in the loss, and is not the fault of undoing it.
    pub(super) fn new(input: Fingerprint, output: &[Tensor]) -> Result<Option<Self>> {
        let mut is_finite = input.norm().is_finite();
        for part in output.iter().filter(|part| !part.is_empty()) {
            is_finite &= part.max()?.item::<f64>()?.is_finite() && part.min()?.item::<f64>()?.is_finite();
        }
        let norm = if input.norm() == 0.0 { Fingerprint::of(output)?.norm() } else { input.norm() };
        Ok(is_finite.then_some(Self { input, norm }))
    }
}
