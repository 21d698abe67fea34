//! Limited-memory BFGS (Liu and Nocedal, 1989).

use std::collections::VecDeque;

use autograd::{Module, Param, ParamId, Tape, Var, WeakParam};
use tensor_core::{Context, DType, INFER, Result, Tensor, ensure, located};

use super::line_search::{Sample, search};
use super::optimizer::{ensure_amount, not_finite};
use super::roster::{ParamGroup, Roster, ensure_wide, unknown_param};
use super::state::{OptimizerState, Reader, Resumable};

/// A quasi-Newton optimiser for smooth losses without noise. It evaluates the loss as often as its line search needs,
/// so it takes a closure and is not an [`Optimizer`](super::Optimizer).
///
/// It keeps two `f64` vectors as long as all params for each pair of its history.
///
/// ```
/// use autograd::{Param, Tensor};
///
/// let x = Param::new(Tensor::from_vec(vec![0.0f64, 5.0], [2])?);
/// let loss = ops_nn::Lbfgs::new(&x).step(|tape| (tape.param(&x)? - 3.0)?.square()?.sum())?;
/// assert!(loss < 1e-12);
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Lbfgs {
    /// In the order of their elements in the history.
    params: Vec<WeakParam>,
    /// Their names, and the buffers.
    roster: Roster,
    history_length: usize,
    max_iterations: usize,
    tolerance: f64,
    steps: usize,
    history: History,
}

/// Recent changes of the position and of the gradient, the oldest first.
#[derive(Clone, Debug, Default)]
struct History {
    /// Whose elements the vectors hold.
    params: Vec<ParamId>,
    pairs: VecDeque<[Tensor; 2]>,
}

struct Point {
    position: Tensor,
    loss: f64,
    gradient: Tensor,
    /// The buffers as the evaluation at this point left them.
    buffers: Snapshot,
}

/// Params or buffers, with the values that they had at one time.
struct Snapshot(Vec<(Param, Tensor)>);

impl Snapshot {
    fn of(params: impl Iterator<Item = Param>) -> Self {
        Self(params.map(|param| (param.clone(), param.value())).collect())
    }

    fn restore(&self) -> Result<()> {
        self.0.iter().try_for_each(|(param, value)| param.set(value.clone()))
    }
}

type Loss<'a> = dyn for<'t> FnMut(&'t Tape) -> Result<Var<'t>> + 'a;

#[located]
impl Lbfgs {
    /// Trains the params of `module`, which may be a tuple of modules.
    pub fn new(module: impl Module) -> Self {
        let params = module.params().iter().map(Param::downgrade).collect();
        let mut roster = Roster::default();
        roster.add(&module, ParamGroup::new());
        Self {
            params,
            roster,
            history_length: 10,
            max_iterations: 20,
            tolerance: 1e-7,
            steps: 0,
            history: History::default(),
        }
    }

    /// Sets how many pairs estimate the curvature. The default is 10.
    pub fn history(self, history_length: usize) -> Self {
        Self { history_length, ..self }
    }

    /// Sets the most line searches in one step. The default is 20.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// Ends a step once no element of the gradient is larger than this. The default is 10⁻⁷.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Lowers the loss that `loss` computes, and gives its value at the end. After an error, the params, the
    /// buffers and the optimiser are as before.
    ///
    /// Each evaluation gets a new tape, and all of one step the same random numbers and buffers. So running statistics
    /// move once in a step.
    pub fn step(&mut self, mut loss: impl for<'t> FnMut(&'t Tape) -> Result<Var<'t>>) -> Result<f64> {
        let params = self.trainable();
        let before = Snapshot::of(params.iter().cloned().chain(self.buffers()));
        let outcome = self.minimise(&params, &mut loss);
        if outcome.is_err() {
            before.restore()?;
        }
        outcome.context("lbfgs")
    }

    fn trainable(&self) -> Vec<Param> {
        self.params.iter().filter_map(WeakParam::upgrade).filter(Param::is_trainable).collect()
    }

    fn buffers(&self) -> impl Iterator<Item = Param> {
        self.roster.members.values().filter_map(|member| member.param.upgrade()).filter(Param::is_buffer)
    }

    /// The history, or a fresh one if params have since been frozen, thawed or dropped.
    fn history_for(&self, params: &[Param]) -> History {
        let params: Vec<ParamId> = params.iter().map(Param::id).collect();
        if params == self.history.params { self.history.clone() } else { History { params, pairs: VecDeque::new() } }
    }

    fn minimise(&mut self, params: &[Param], loss: &mut Loss) -> Result<f64> {
        ensure_amount("tolerance", self.tolerance)?;
        ensure!(!params.is_empty(), Argument, "there is no trainable param");
        let buffers = Snapshot::of(self.buffers());
        let (mut history, mut point) = (self.history_for(params), self.evaluate(params, loss)?);
        let size = point.gradient.norm()?.item::<f64>()?;
        if !size.is_finite() {
            self.ensure_finite(params, &point.gradient)?;
        }
        ensure!(
            point.loss.is_finite() && (size * size).is_finite(),
            Numerical,
            "the loss and the square of its gradient's norm must be finite at the start, got {} and a norm of {size:e}",
            point.loss
        );
        for _ in 0..self.max_iterations {
            if point.gradient.clone().abs()?.less_equal(self.tolerance)?.all()?.item()? {
                break;
            }
            let direction = history.direction(&point.gradient)?;
            let start = Sample { distance: 0.0, loss: point.loss, slope: dot(&point.gradient, &direction)? };
            let first_distance = if history.pairs.is_empty() { (-start.slope).sqrt().recip().min(1.0) } else { 1.0 };
            let found = search(start, first_distance, |distance| {
                place(params, &(&direction * distance + &point.position)?)?;
                buffers.restore()?;
                let trial = self.evaluate(params, loss)?;
                Ok((Sample { distance, loss: trial.loss, slope: dot(&trial.gradient, &direction)? }, trial))
            })?;
            match found {
                Some(next) => {
                    history.push(&point, &next, self.history_length)?;
                    point = next;
                }
                None if history.pairs.is_empty() => break,
                // The estimate has led nowhere, so try straight downhill.
                None => history.pairs.clear(),
            }
        }
        place(params, &point.position)?;
        point.buffers.restore()?;
        params.iter().try_for_each(|param| self.roster.member(param).map(|member| member.steps += 1))?;
        (self.history, self.steps) = (history, self.steps + 1);
        Ok(point.loss)
    }

    /// Names the first param whose part of `gradient` is not finite.
    fn ensure_finite(&mut self, params: &[Param], gradient: &Tensor) -> Result<()> {
        for (param, part) in params.iter().zip(split(params, gradient)?).filter(|(_, part)| !part.is_empty()) {
            let largest: f64 = part.abs()?.max()?.item()?;
            if !largest.is_finite() {
                return Err(not_finite(&self.roster.member(param)?.name, param, largest));
            }
        }
        Ok(())
    }

    fn evaluate(&self, params: &[Param], loss: &mut Loss) -> Result<Point> {
        params.iter().try_for_each(ensure_wide)?;
        let tape = Tape::seeded(0, self.steps);
        let loss = loss(&tape)?;
        let mut gradients = loss.backward()?;
        let own = params.iter().map(|param| gradients.remove(param).map_or_else(|| param.value().full_like(0.0), Ok));
        let gradient = flatten(own)?;
        if let Some((param, _)) = gradients.params().next() {
            return Err(unknown_param(param));
        }
        let position = flatten(params.iter().map(|param| Ok(param.value())))?;
        Ok(Point { position, loss: loss.item()?, gradient, buffers: Snapshot::of(self.buffers()) })
    }
}

impl History {
    /// −H·gradient for the estimate H of the inverse Hessian, by the two-loop recursion.
    fn direction(&self, gradient: &Tensor) -> Result<Tensor> {
        let (mut direction, mut shares) = ((-gradient)?, Vec::new());
        for [step, change] in self.pairs.iter().rev() {
            let curvature = dot(step, change)?;
            let share = dot(step, &direction)? / curvature;
            direction.add_scaled(change, -share)?;
            shares.push((share, curvature));
        }
        if let (Some([_, change]), Some((_, curvature))) = (self.pairs.back(), shares.first()) {
            direction = (direction * (curvature / dot(change, change)?))?;
        }
        for ([step, change], (share, curvature)) in self.pairs.iter().zip(shares.into_iter().rev()) {
            let correction = share - dot(change, &direction)? / curvature;
            direction.add_scaled(step, correction)?;
        }
        Ok(direction)
    }

    /// Only a pair with positive curvature is kept, so that H stays positive definite.
    fn push(&mut self, from: &Point, to: &Point, most: usize) -> Result<()> {
        let (step, change) = ((&to.position - &from.position)?, (&to.gradient - &from.gradient)?);
        if dot(&step, &change)? > 0.0 {
            self.pairs.push_back([step, change]);
        }
        self.pairs.drain(..self.pairs.len().saturating_sub(most));
        Ok(())
    }
}

#[located]
impl Resumable for Lbfgs {
    fn state(&self) -> Result<OptimizerState> {
        let mut state = OptimizerState::from([("lbfgs.steps".to_owned(), Tensor::scalar(self.steps as i64)?)]);
        // The other options only say when a step ends, so a resumed run may have others.
        state.insert("lbfgs.history".to_owned(), Tensor::scalar(self.history_length as f64)?);
        for (index, pair) in self.history_for(&self.trainable()).pairs.into_iter().enumerate() {
            state.extend(pair_names(index).into_iter().zip(pair));
        }
        Ok(state)
    }

    fn set_state(&mut self, state: &OptimizerState) -> Result<()> {
        let (params, mut pairs) = (self.trainable(), VecDeque::new());
        let device = params.first().map(|param| param.value().device()).unwrap_or_default();
        let mut read = || {
            let (mut reader, shape) = (Reader::new("lbfgs", state)?, [params.param_count()]);
            reader.ensure_option("lbfgs.history", self.history_length as f64, self.history_length as f64)?;
            let steps = reader.take("lbfgs.steps", &[])?.item::<u32>()?;
            while let [step, change] = pair_names(pairs.len())
                && reader.has(&step)
            {
                let mut take = |name| reader.take(name, &shape)?.to_dtype(DType::F64)?.to_device(device);
                pairs.push_back([take(&step)?, take(&change)?]);
            }
            reader.finish().map(|()| steps as usize)
        };
        self.steps = read().context("lbfgs")?;
        self.history = History { params: params.iter().map(Param::id).collect(), pairs };
        params.iter().try_for_each(|param| self.roster.member(param).map(|member| member.steps = self.steps as u64))
    }

    fn trained_params(&self) -> Vec<(String, Param)> {
        self.roster.trained()
    }
}

fn pair_names(index: usize) -> [String; 2] {
    ["step", "gradient_change"].map(|part| format!("lbfgs.{index}.{part}"))
}

fn flatten(parts: impl Iterator<Item = Result<Tensor>>) -> Result<Tensor> {
    Tensor::cat(&parts.map(|part| part?.to_dtype(DType::F64)?.reshape([INFER])).collect::<Result<Vec<_>>>()?, 0)
}

/// Each param's part of a vector from [`flatten`].
fn split(params: &[Param], vector: &Tensor) -> Result<Vec<Tensor>> {
    vector.split(0, &params.iter().map(|param| param.value().len()).collect::<Vec<_>>())
}

/// The reverse of [`flatten`], into the params.
fn place(params: &[Param], position: &Tensor) -> Result<()> {
    params.iter().zip(split(params, position)?).try_for_each(|(param, part)| {
        let old = param.value();
        param.set(part.reshape(old.shape())?.to_dtype(old.dtype())?)
    })
}

fn dot(a: &Tensor, b: &Tensor) -> Result<f64> {
    a.dot(b)?.item()
}
