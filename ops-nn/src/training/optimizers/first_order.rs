//! The public methods that all first-order optimisers have.

/// Gives a struct with the fields `rule` and `descent` those methods.
macro_rules! first_order {
    ($optimizer:ident, $name:literal) => {
        impl $optimizer {
            /// Sets the weight decay of the params whose group has none of its own.
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.descent.weight_decay = weight_decay;
                self
            }

            /// Like [`Self::add_group`], for building.
            pub fn group(mut self, module: impl autograd::Module, group: super::ParamGroup) -> Self {
                self.add_group(module, group);
                self
            }

            /// Trains the params of `module` with these options. One that the optimiser already has keeps its state.
            pub fn add_group(&mut self, module: impl autograd::Module, group: super::ParamGroup) {
                self.descent.roster.add(&module, group);
            }
        }

        #[tensor_core::located]
        impl super::Optimizer for $optimizer {
            fn step(&mut self, gradients: autograd::Gradients) -> Result<()> {
                tensor_core::Context::context(self.descent.step(&self.rule, gradients), $name)
            }

            fn rate(&self) -> f64 {
                self.descent.rate
            }

            fn set_rate(&mut self, rate: f64) {
                self.descent.rate = rate;
            }
        }

        #[tensor_core::located]
        impl super::Resumable for $optimizer {
            fn state(&self) -> Result<super::OptimizerState> {
                self.descent.state($name, &self.rule)
            }

            fn set_state(&mut self, state: &super::OptimizerState) -> Result<()> {
                tensor_core::Context::context(self.descent.set_state($name, &self.rule, state), $name)
            }

            fn trained_params(&self) -> Vec<(String, autograd::Param)> {
                self.descent.roster.trained()
            }
        }
    };
}

pub(super) use first_order;
