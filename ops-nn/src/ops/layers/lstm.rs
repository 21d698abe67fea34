//! One step of a long short-term memory.

use autograd::{Module, Param, Var};
use tensor_core::{Context, RandomStream, Result, ensure, located};

use crate::{Init, linear};

/// An LSTM cell with PyTorch's params. Their rows are the input, forget, candidate and output gates, in that order.
///
/// ```
/// use autograd::Tape;
/// use tensor_core::{DType, RandomStream};
///
/// let random = &mut RandomStream::new(0);
/// let (cell, tape) = (ops_nn::LstmCell::new(3, 5, random)?, Tape::new());
/// let mut state = None;
/// for _ in 0..4 {
///     state = Some(cell.forward(tape.input(random.normal([2, 3], DType::F32)?), state)?);
/// }
/// assert!(state.is_some_and(|(hidden, _)| hidden.shape() == [2, 5]));
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct LstmCell {
    /// 4·hidden × inputs.
    pub weight_ih: Param,
    /// 4·hidden × hidden.
    pub weight_hh: Param,
    /// 4·hidden values, added to the input's share of the gates.
    pub bias_ih: Option<Param>,
    /// 4·hidden values, added to the hidden state's share.
    pub bias_hh: Option<Param>,
}

#[located]
impl LstmCell {
    /// A cell whose params are uniform within ±1/√hidden.
    pub fn new(inputs: usize, hidden: usize, random: &mut RandomStream) -> Result<Self> {
        let gates = hidden.saturating_mul(4);
        let mut draw = |shape: &[usize]| Init::by_fan_in(&[gates, hidden]).tensor(shape, random).context("lstm");
        Ok(Self {
            weight_ih: Param::new(draw(&[gates, inputs])?),
            weight_hh: Param::new(draw(&[gates, hidden])?),
            bias_ih: Some(Param::new(draw(&[gates])?)),
            bias_hh: Some(Param::new(draw(&[gates])?)),
        })
    }

    /// Drops both biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias_ih: None, bias_hh: None, ..self }
    }

    /// The next hidden and cell state, from `x` and the last ones. `None` stands for zeros.
    pub fn forward<'t>(&self, x: Var<'t>, state: Option<(Var<'t>, Var<'t>)>) -> Result<(Var<'t>, Var<'t>)> {
        self.advance(x, state).context("lstm")
    }

    fn advance<'t>(&self, x: Var<'t>, state: Option<(Var<'t>, Var<'t>)>) -> Result<(Var<'t>, Var<'t>)> {
        let tape = x.tape();
        let share = |x, weight, bias: &Option<Param>| {
            linear(x, tape.param(weight)?, bias.as_ref().map(|bias| tape.param(bias)).transpose()?)
        };
        let from_input = share(x, &self.weight_ih, &self.bias_ih)?;
        let (rows, recurrent) = (from_input.length(-1)?, self.weight_hh.value().shape().clone());
        let width = rows / 4;
        ensure!(
            rows.is_multiple_of(4) && recurrent == [rows, width],
            Shape,
            "the weights must be 4·hidden × inputs and 4·hidden × hidden, got {} and {recurrent}",
            self.weight_ih.value().shape()
        );
        let shape = from_input.shape().replace_axis(from_input.rank() - 1, &[width]);
        let zeros = || from_input.value().scalar_like(0.0)?.expand(&shape).map(|zeros| tape.input(zeros));
        let (hidden, cell) = state.map_or_else(|| Ok::<_, crate::Error>((zeros()?, zeros()?)), Ok)?;
        ensure!(
            *hidden.shape() == shape && *cell.shape() == shape,
            Shape,
            "the hidden and the cell state must have the shape {shape}, got {} and {}",
            hidden.shape(),
            cell.shape()
        );
        let gates = (from_input + share(hidden, &self.weight_hh, &self.bias_hh))?;
        let gate = |index: usize| gates.clone().narrow(-1, index * width..(index + 1) * width);
        let cell = ((gate(1)?.sigmoid()? * cell)? + gate(0)?.sigmoid()? * gate(2)?.tanh())?;
        Ok(((gate(3)?.sigmoid()? * cell.clone().tanh())?, cell))
    }
}
