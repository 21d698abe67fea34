//! Things that hold params.

mod containers;
mod layer;
mod param;
mod summary;

use std::collections::HashSet;

use tensor_core::{Context, DType, Device, INFER, Result, Tensor, ensure, located};

pub use layer::{Evaluating, FromFn, Layer, from_fn};
pub use param::{Param, ParamId, ParamWriter, WeakParam};
pub use summary::Summary;

use crate::tape::Signature;

/// Anything that holds [`Param`]s. Derive it, and they get PyTorch's dotted names.
///
/// ```
/// use autograd::{Module, Param, Tensor};
///
/// #[derive(Module)]
/// struct Affine {
///     weight: Param,
///     bias: Option<Param>,
/// }
///
/// let affine = || Ok::<_, autograd::Error>(Affine { weight: Param::new(Tensor::scalar(1.0f32)?), bias: None });
/// let names: Vec<String> = vec![affine()?, affine()?].named_params().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["0.weight", "1.weight"]);
/// # Ok::<(), autograd::Error>(())
/// ```
///
/// Do not derive `Clone` for a module, since its clones would share their params. To copy one, build a second and
/// call [`Module::copy_from`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Module`",
    note = "derive `Module` for it, or mark a field that holds no params `#[module(skip)]`; a `Var` cannot be kept in a module"
)]
#[located]
pub trait Module: Send + Sync {
    /// Shows each param and buffer with its name. A tied param comes once under each of its names.
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param));

    /// What [`Module::visit`] shows, as a list: PyTorch's `state_dict`.
    fn named_params(&self) -> Vec<(String, Param)> {
        let mut params = Vec::new();
        self.visit(&mut |name, param| params.push((name.to_owned(), param.clone())));
        params
    }

    /// Each param once, frozen ones included and buffers not.
    fn params(&self) -> Vec<Param> {
        let mut params = distinct(self);
        params.retain(|param| !param.is_buffer());
        params
    }

    /// The number of elements in [`Module::params`].
    fn param_count(&self) -> usize {
        self.params().iter().map(|param| param.value().len()).sum()
    }

    /// The params and buffers as a tree to print, with their shapes, dtypes, counts and bytes, and what is frozen.
    fn summary(&self) -> Summary {
        Summary::of(self)
    }

    /// [`Param::set_frozen`] for every param.
    fn set_frozen(&self, is_frozen: bool) {
        self.visit(&mut |_, param| param.set_frozen(is_frozen));
    }

    /// [`Param::set_frozen`] for the params whose dotted names are chosen. It is an error if none is.
    ///
    /// ```
    /// # use autograd::{Module, Result};
    /// fn train_only_the_head(model: &impl Module) -> Result<()> {
    ///     model.set_frozen_where(true, &|name| !name.starts_with("head."))
    /// }
    /// ```
    fn set_frozen_where(&self, is_frozen: bool, is_chosen: &dyn Fn(&str) -> bool) -> Result<()> {
        let params = self.named_params();
        let chosen: Vec<_> = params.iter().filter(|(name, param)| !param.is_buffer() && is_chosen(name)).collect();
        let names = || params.iter().take(3).map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        ensure!(!chosen.is_empty(), Argument, "set_frozen_where: no param was chosen; the first names are {}", names());
        chosen.iter().for_each(|(_, param)| param.set_frozen(is_frozen));
        Ok(())
    }

    /// Converts every float param and buffer, except that buffers never get less than `f32`. An error leaves all as they were.
    fn set_dtype(&self, dtype: DType) -> Result<()> {
        convert(distinct(self), dtype).context("set_dtype")
    }

    /// Converts the frozen params alone, most usefully to `bf16` or `f16`. An error leaves all as they were.
    fn set_frozen_dtype(&self, dtype: DType) -> Result<()> {
        convert(self.params().into_iter().filter(|param| !param.is_trainable()).collect(), dtype)
            .context("set_frozen_dtype")
    }

    /// Moves every param and buffer. An error leaves all as they were.
    fn set_device(&self, device: Device) -> Result<()> {
        replace_all(distinct(self), |_, old| match old.is_placeholder() {
            true => Tensor::placeholder(old.shape(), old.dtype(), device),
            false => old.to_device(device),
        })
    }

    /// [`Module::set_device`] as a step in building a model: `Linear::new(…)?.to_device(device)?`.
    fn to_device(self, device: Device) -> Result<Self>
    where
        Self: Sized,
    {
        self.set_device(device).map(|()| self)
    }

    /// Takes the values of a module of the same build. The two stay independent, and an error changes nothing.
    fn copy_from(&self, source: &dyn Module) -> Result<()> {
        let (own, sources) = (self.named_params(), source.named_params());
        ensure!(
            own.len() == sources.len(),
            Argument,
            "copy_from: {} params cannot be set from {}",
            own.len(),
            sources.len()
        );
        replace_all(own.iter().map(|(_, param)| param.clone()).collect(), |index, old| {
            let (name, (source_name, source)) = (&own[index].0, &sources[index]);
            let (expected, got) = (Signature::of(&old), Signature::of(&source.value()));
            ensure!(
                name == source_name && expected == got,
                Argument,
                "copy_from: `{name}`, which is {expected}, cannot be set from `{source_name}`, which is {got}"
            );
            Ok(source.value())
        })
    }

    /// The elements of [`Module::params`] in one vector, for optimisers that want that.
    fn to_flat(&self) -> Result<Tensor> {
        let parts: Result<Vec<Tensor>> = self.params().iter().map(|param| param.value().reshape([INFER])).collect();
        Tensor::cat(&parts?, 0).context("to_flat")
    }

    /// The reverse of [`Module::to_flat`]. An error changes nothing.
    fn set_from_flat(&self, flat: &Tensor) -> Result<()> {
        let (params, count) = (self.params(), self.param_count());
        ensure!(flat.shape() == [count], Shape, "set_from_flat: the shape must be [{count}], got {}", flat.shape());
        let parts = flat.split(0, &params.iter().map(|param| param.value().len()).collect::<Vec<_>>())?;
        replace_all(params, |index, old| {
            old.ensure_like(flat).context("set_from_flat")?;
            parts[index].reshape(old.shape())?.copy()
        })
    }
}

/// Visits `child` with `name` and a dot in front of its params' names, for hand-written [`Module`]s. An empty name
/// adds nothing.
pub fn visit_child(name: &str, child: &(impl Module + ?Sized), visitor: &mut dyn FnMut(&str, &Param)) {
    visit_prefixed(name, child, &mut |path, param| {
        param.offer_name(path);
        visitor(path, param);
    });
}

/// [`visit_child`] without telling the params their names.
fn visit_prefixed(name: &str, child: &(impl Module + ?Sized), visitor: &mut dyn FnMut(&str, &Param)) {
    child.visit(&mut |inner, param| match (name, inner) {
        ("", only) | (only, "") => visitor(only, param),
        _ => visitor(&format!("{name}.{inner}"), param),
    });
}

fn distinct(module: &(impl Module + ?Sized)) -> Vec<Param> {
    let (mut params, mut seen) = (Vec::new(), HashSet::new());
    module.visit(&mut |_, param| params.extend(seen.insert(param.id()).then(|| param.clone())));
    params
}

fn convert(params: Vec<Param>, dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {dtype}");
    replace_all(params.clone(), |index, old| {
        let (param, dtype) = (&params[index], if params[index].is_buffer() { dtype.widened() } else { dtype });
        if old.is_placeholder() || !old.dtype().is_float() {
            return if old.dtype().is_float() {
                Tensor::placeholder(old.shape(), dtype, old.device())
            } else {
                Ok(old)
            };
        }
        old.to_dtype_in_range(dtype).context(format_args!("the param made at {}", param.origin()))
    })
}

/// Sets each param from its index and old value, once all the new values exist.
fn replace_all(params: Vec<Param>, new_value: impl Fn(usize, Tensor) -> Result<Tensor>) -> Result<()> {
    let values: Result<Vec<_>> =
        params.iter().enumerate().map(|(index, param)| new_value(index, param.try_value()?)).collect();
    params.iter().zip(values?).try_for_each(|(param, value)| param.lock().map(|mut own| *own = value))
}
