//! Trainable state.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};

use tensor_core::cuda::Argument;
use tensor_core::{Element, INFER, Result, Tensor, ensure, located};

use crate::budget::note_write;
use crate::tape::Signature;

/// A shared handle to a tensor that a model keeps between steps. Use it in a step through [`Tape::param`](crate::Tape::param).
///
/// Clones are the same param: that is how weights are tied, and they get one gradient and one update. Params compare
/// by identity, in the order in which they were made.
#[derive(Clone)]
pub struct Param(Arc<Shared>);

/// The identity of a [`Param`]. No two in a process have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParamId(u64);

/// A handle that does not keep its [`Param`] alive, for state that should go when the param does.
#[derive(Clone, Debug)]
pub struct WeakParam(Weak<Shared>);

struct Shared {
    id: ParamId,
    origin: &'static Location<'static>,
    /// Its name in the outermost module that has been visited, for errors.
    name: Mutex<Option<Arc<str>>>,
    is_buffer: bool,
    is_frozen: AtomicBool,
    value: RwLock<Tensor>,
    /// The thread that has a [`ParamWriter`], or 0. A thread only compares it with its own number, so relaxed loads serve.
    writer: AtomicUsize,
}

#[located]
impl Param {
    /// A param that is trained, if its dtype is a float.
    #[track_caller]
    pub fn new(value: Tensor) -> Self {
        Self::make(!value.dtype().is_float(), value)
    }

    /// State that is saved with the model but never trained, such as a running mean. A layer reaches it through
    /// [`Tape::read`](crate::Tape::read) and [`Tape::update`](crate::Tape::update).
    #[track_caller]
    pub fn buffer(value: Tensor) -> Self {
        Self::make(true, value)
    }

    #[track_caller]
    fn make(is_buffer: bool, value: Tensor) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = ParamId(MADE.fetch_add(1, Relaxed));
        Self(Arc::new(Shared {
            id,
            origin: Location::caller(),
            name: None.into(),
            is_buffer,
            is_frozen: false.into(),
            value: value.into(),
            writer: 0.into(),
        }))
    }

    /// The value now. Later updates do not change the tensor that this gives.
    ///
    /// # Panics
    /// If this thread holds the param's [writer](Param::write), which it would otherwise wait for for ever.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        match self.try_value() {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }

    /// Replaces the value by one of the same shape, dtype and device.
    pub fn set(&self, value: Tensor) -> Result<()> {
        note_write()?;
        self.replace(value)
    }

    pub(crate) fn replace(&self, value: Tensor) -> Result<()> {
        ensure!(!value.is_placeholder(), Argument, "set: the value is a placeholder, and has no elements");
        let value = value.compact()?;
        let mut own = self.lock()?;
        let (expected, got) = (Signature::of(&own), Signature::of(&value));
        ensure!(expected == got, Argument, "set: the param made at {} is {expected}, got {got}", self.origin());
        *own = value;
        Ok(())
    }

    /// Adds `factor · other` in place. With a gradient and a negative rate, this is a step of gradient descent.
    pub fn add_scaled(&self, other: &Tensor, factor: f64) -> Result<()> {
        note_write()?;
        self.lock()?.add_scaled(other, factor)
    }

    /// Locks the value for an optimiser's own kernel. It is copied first if anything shares it, so writing cannot fail.
    /// A param that has no values yet gets zeros.
    ///
    /// Other threads wait for the writer, and this one must not use the param in any other way meanwhile. To update
    /// several params all or nothing, lock them all first, in ascending order.
    pub fn write(&self) -> Result<ParamWriter<'_>> {
        note_write()?;
        let mut value = self.lock()?;
        if value.is_placeholder() {
            *value = Tensor::zeros_on(value.shape(), value.dtype(), value.device())?;
        }
        value.make_unique()?;
        self.0.writer.store(this_thread(), Relaxed);
        Ok(ParamWriter { value, writer: &self.0.writer })
    }

    /// Sets whether the param is left out of training. A frozen param gets no gradient, and nothing is saved for one.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.0.is_frozen.store(is_frozen, Relaxed);
    }

    /// Whether it gets a gradient: it is neither frozen nor a buffer.
    pub fn is_trainable(&self) -> bool {
        !self.0.is_buffer && !self.0.is_frozen.load(Relaxed)
    }

    /// Whether it is a [buffer](Param::buffer).
    pub fn is_buffer(&self) -> bool {
        self.0.is_buffer
    }

    /// Its identity.
    pub fn id(&self) -> ParamId {
        self.0.id
    }

    /// Where it was made. Mark a layer's constructor `#[track_caller]`, and this is the line in the user's code.
    pub fn origin(&self) -> &'static Location<'static> {
        self.0.origin
    }

    /// A handle that does not keep the param alive.
    pub fn downgrade(&self) -> WeakParam {
        WeakParam(Arc::downgrade(&self.0))
    }

    pub(crate) fn name(&self) -> Option<Arc<str>> {
        self.0.name.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// An outer module's name for a param is the longer one.
    pub(super) fn offer_name(&self, name: &str) {
        let mut own = self.0.name.lock().unwrap_or_else(PoisonError::into_inner);
        if name.len() > own.as_deref().map_or(0, str::len) {
            *own = Some(name.into());
        }
    }

    pub(crate) fn try_value(&self) -> Result<Tensor> {
        self.ensure_no_own_writer()?;
        Ok(self.0.value.read().unwrap_or_else(PoisonError::into_inner).clone())
    }

    pub(super) fn lock(&self) -> Result<RwLockWriteGuard<'_, Tensor>> {
        self.ensure_no_own_writer()?;
        Ok(self.0.value.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn ensure_no_own_writer(&self) -> Result<()> {
        ensure!(
            self.0.writer.load(Relaxed) != this_thread(),
            Argument,
            "this thread is still writing the param made at {}; read it through its `ParamWriter`, or drop that first",
            self.origin()
        );
        Ok(())
    }
}

/// A number that is not 0, and that no other running thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl WeakParam {
    /// The param, if it still exists.
    pub fn upgrade(&self) -> Option<Param> {
        self.0.upgrade().map(Param)
    }
}

/// A locked [`Param`], which reads as its tensor. Its elements can change, but not its shape or dtype.
#[derive(Debug)]
pub struct ParamWriter<'a> {
    value: RwLockWriteGuard<'a, Tensor>,
    writer: &'a AtomicUsize,
}

#[located]
impl ParamWriter<'_> {
    /// See [`Tensor::as_slice_mut`].
    pub fn as_slice_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.value.as_slice_mut()
    }

    /// Overwrites the elements from the row-major index `first` on with a vector, of the param's dtype and device.
    pub fn assign_flat(&mut self, first: usize, values: &Tensor) -> Result<()> {
        self.value.ensure_like(values)?;
        let (shape, mut flat) = (self.value.shape().clone(), self.value.reshape([INFER])?);
        let part = flat.shape().narrowing(0, first..first.saturating_add(values.len()))?;
        // The view must be the storage's only owner, or writing would copy.
        *self.value = values.clone();
        let outcome = flat.slice_assign(part, values);
        *self.value = flat.reshape(shape)?;
        outcome
    }
}

impl Drop for ParamWriter<'_> {
    fn drop(&mut self) {
        self.writer.store(0, Relaxed);
    }
}

/// A CUDA kernel updates the param in place.
impl<'a> From<&'a mut ParamWriter<'_>> for Argument<'a> {
    fn from(writer: &'a mut ParamWriter<'_>) -> Self {
        Self::from(&mut *writer.value)
    }
}

impl Deref for ParamWriter<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.value
    }
}

impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Param {}

impl PartialOrd for Param {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Param {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id().cmp(&other.id())
    }
}

impl Hash for Param {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.try_value().map_or("being written".to_owned(), |value| Signature::of(&value).to_string());
        write!(f, "Param({value}, made at {})", self.origin())
    }
}
