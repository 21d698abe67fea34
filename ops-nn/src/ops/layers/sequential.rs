//! Layers in a row.

use std::any::Any;
use std::fmt;

use autograd::{Layer, Module, Var, visit_child};
use tensor_core::{Result, located};

/// Runs layers one after another. As in PyTorch, their params are named by position: `0.weight`, `2.bias`.
///
/// ```
/// use autograd::Module;
/// use ops_nn::{Activation, Linear, Sequential};
///
/// let random = &mut tensor_core::RandomStream::new(0);
/// let model = Sequential::new().then(Linear::new(4, 8, random)?).then(Activation::Relu).then(Linear::new(8, 1, random)?);
/// assert_eq!(model.param_count(), 49);
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Default, Module)]
pub struct Sequential {
    #[module(flatten)]
    layers: Vec<Box<dyn Layer>>,
    /// The positions of the layers that are sequences themselves.
    #[module(skip)]
    nested: Vec<usize>,
}

impl Sequential {
    /// No layers, which passes its input on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a layer at the end.
    #[must_use]
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.push(layer);
        self
    }

    /// Like [`Sequential::then`], for loops.
    pub fn push(&mut self, layer: impl Layer + 'static) {
        // A visit tells the params their names, which errors mention.
        visit_child(&self.layers.len().to_string(), &layer, &mut |_, _| {});
        self.nested.extend((&layer as &dyn Any).is::<Self>().then_some(self.layers.len()));
        self.layers.push(Box::new(layer));
    }

    /// The layers, in order.
    pub fn layers(&self) -> &[Box<dyn Layer>] {
        &self.layers
    }
}

#[located]
impl Layer for Sequential {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        let mut layers = self.layers.iter().enumerate();
        layers.try_fold(x, |x, (index, layer)| {
            layer.forward_with(x, extras).map_err(|error| error.in_layer(index, self.nested.contains(&index)))
        })
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sequential ")?;
        f.debug_map().entries(self.layers.iter().enumerate()).finish()
    }
}
