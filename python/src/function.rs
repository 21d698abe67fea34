//! One call: a tape that lives for it alone, without the GIL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{iter, panic, thread};

use autograd::{Leaf, Param, Tape, Var};
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use tensor_core::cpu::parallel;
use tensor_core::{Error, ErrorKind, Result, Shape, Tensor, bail};

use crate::arrays::{give, lend};

/// How often a slow function looks for Ctrl-C.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

pub fn raise(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::DType => PyTypeError::new_err(error.to_string()),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// The arrays of a call, in their order.
pub struct Inputs<'t> {
    tape: &'t Tape,
    rest: std::vec::IntoIter<(Tensor, bool)>,
    /// For each that was taken, where its gradient will be.
    keys: Vec<Key>,
}

enum Key {
    Leaf(Option<Leaf>),
    /// With the shape that its array had.
    Param(Param, Shape),
}

impl<'t> Inputs<'t> {
    fn next(&mut self) -> Result<(Tensor, bool)> {
        let Some(next) = self.rest.next() else { bail!(Argument, "an input is missing after {}", self.keys.len()) };
        Ok(next)
    }

    pub fn var(&mut self) -> Result<Var<'t>> {
        let (tensor, needs_gradient) = self.next()?;
        let var = if needs_gradient { self.tape.watch(tensor) } else { self.tape.input(tensor) };
        self.keys.push(Key::Leaf(var.leaf()));
        Ok(var)
    }

    pub fn constant(&mut self) -> Result<Tensor> {
        self.keys.push(Key::Leaf(None));
        Ok(self.next()?.0)
    }

    /// Makes the next array the value of a param. It may have another shape of the same size.
    pub fn fill(&mut self, param: Param) -> Result<()> {
        let (tensor, needs_gradient) = self.next()?;
        param.set(tensor.reshape(param.value().shape())?)?;
        param.set_frozen(!needs_gradient);
        self.keys.push(Key::Param(param, tensor.shape().clone()));
        Ok(())
    }
}

/// The results that have gradients, and those that have none.
pub type Outputs<'t> = (Vec<Var<'t>>, Vec<Tensor>);

type Body = dyn for<'t> Fn(&mut Inputs<'t>) -> Result<Outputs<'t>> + Send + Sync;
type Arrays = Vec<Py<PyAny>>;

/// A function with all its options. It holds no array.
#[pyclass(frozen)]
pub struct Function {
    body: Box<Body>,
    is_slow: bool,
    seed: u64,
}

impl Function {
    pub fn new(body: impl for<'t> Fn(&mut Inputs<'t>) -> Result<Outputs<'t>> + Send + Sync + 'static) -> Self {
        Self { body: Box::new(body), is_slow: false, seed: 0 }
    }

    /// Lets Ctrl-C stop it, which costs a thread for each call.
    pub fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    pub fn seeded(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn evaluate(&self, inputs: Vec<(Tensor, bool)>, cotangents: Option<Vec<Tensor>>) -> Result<Evaluation> {
        let (tape, needs_any) = (Tape::seeded(self.seed, 0), inputs.iter().any(|&(_, needs)| needs));
        let mut inputs = Inputs { tape: &tape, rest: inputs.into_iter(), keys: Vec::new() };
        let (outputs, constants) = (self.body)(&mut inputs)?;
        let (values, cotangents) = match cotangents {
            Some(cotangents) => (Vec::new(), cotangents),
            None => (
                outputs.iter().map(|output| output.value().clone()).collect(),
                outputs.iter().map(|output| output.value().full_like(1.0)).collect::<Result<_>>()?,
            ),
        };
        let mut gradients = Vec::new();
        if needs_any {
            let seeds = outputs.into_iter().zip(cotangents).filter(|(output, _)| output.wants_gradient());
            let mut found = tape.backward_from(seeds)?;
            for key in &inputs.keys {
                gradients.push(match key {
                    Key::Leaf(leaf) => found.remove(*leaf),
                    Key::Param(param, shape) => found.remove(param).map(|it| it.reshape(shape)).transpose()?,
                });
            }
        }
        Ok(Evaluation { values, constants, gradients })
    }
}

struct Evaluation {
    values: Vec<Tensor>,
    constants: Vec<Tensor>,
    gradients: Vec<Option<Tensor>>,
}

#[pymethods]
impl Function {
    /// The values, the constants, and the gradients that `needs` asks for, if any. With cotangents it leaves the values out, and
    /// without them the gradients are those of the sum of all values.
    fn run(
        &self,
        py: Python,
        inputs: Vec<Bound<PyUntypedArray>>,
        needs: Vec<bool>,
        cotangents: Option<Vec<Bound<PyUntypedArray>>>,
        threads: Option<usize>,
    ) -> PyResult<(Arrays, Arrays, Vec<Option<Py<PyAny>>>)> {
        let lend_all = |arrays: Vec<Bound<PyUntypedArray>>| arrays.iter().map(lend).collect::<PyResult<Vec<_>>>();
        let inputs = lend_all(inputs)?.into_iter().zip(needs.into_iter().chain(iter::repeat(false))).collect();
        let cotangents = cotangents.map(lend_all).transpose()?;
        let work = || parallel::with_threads(threads.unwrap_or(usize::MAX), || self.evaluate(inputs, cotangents));
        let Evaluation { values, constants, gradients } =
            py.detach(|| if self.is_slow { until_signal(work) } else { Ok(work()) })?.map_err(raise)?;
        let give_all = |tensors: Vec<Tensor>| tensors.into_iter().map(|it| give(py, it)).collect::<PyResult<_>>();
        let gradients = gradients.into_iter().map(|gradient| gradient.map(|it| give(py, it)).transpose());
        Ok((give_all(values)?, give_all(constants)?, gradients.collect::<PyResult<_>>()?))
    }
}

/// Works on another thread while this one runs Python's signal handlers. If one raises, the work is interrupted.
fn until_signal<R: Send>(work: impl FnOnce() -> R + Send) -> PyResult<R> {
    let (flag, (alive, ended)) = (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let _alive = alive;
            parallel::interruptible(flag.clone(), work)
        });
        let worker = worker.map_err(|error| PyMemoryError::new_err(format!("cannot start a thread: {error}")))?;
        while ended.recv_timeout(SIGNAL_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
            Python::attach(|py| py.check_signals()).inspect_err(|_| flag.store(true, Ordering::Relaxed))?;
        }
        Ok(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    })
}

/// The entry of `choices` that an argument names.
pub fn choose<K: PartialEq + std::fmt::Debug, T, const N: usize>(
    argument: &str,
    given: K,
    choices: [(K, T); N],
) -> PyResult<T> {
    let Some(place) = choices.iter().position(|(key, _)| *key == given) else {
        let keys = choices.map(|(key, _)| key);
        return Err(PyValueError::new_err(format!("{argument} must be one of {keys:?}, got {given:?}")));
    };
    Ok(choices.into_iter().nth(place).expect("it was found there").1)
}
