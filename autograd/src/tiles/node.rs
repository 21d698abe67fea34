//! A goal as an op on the tape. Its inputs are the whole tensors that it is computed from, and it saves nothing else.

use tensor_core::{Result, Tensor};

use super::program::{Goal, Source};
use super::sweep::Sweeper;
use crate::{Backward, Forward, Many, Op, Saved};

#[derive(Clone)]
pub(super) struct Tiled {
    pub sweeper: Sweeper,
    pub goal: Goal,
    /// The value of the program that each input is.
    pub inputs: Vec<usize>,
}

impl Saved for Tiled {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        for value in &self.sweeper.program.0 {
            if let Source::Whole(whole) = &value.source {
                visitor(whole);
            }
        }
        if let Some(folding) = &self.goal.folding {
            folding.totals.visit(visitor);
            folding.kept.visit(visitor);
        }
    }
}

impl Op for Tiled {
    const NAME: &str = "tiles";
    const TAKES_HALVES: bool = true;
    const SECOND_DERIVATIVE_ADVICE: &str = "state a larger budget, or do not wrap this block";
    type In = Many;
    type Out = Many;
    type Saved = Self;

    fn forward(mut self, _: Vec<Tensor>, _: &mut Forward) -> Result<(Vec<Tensor>, Self)> {
        Ok((self.sweeper.forward(&mut self.goal)?, self))
    }

    fn backward(saved: Self, mut cotangents: Vec<Option<Tensor>>, cx: &mut Backward) -> Result<Vec<Option<Tensor>>> {
        let mut gradients = vec![None; saved.inputs.len()];
        let (places, wanted): (Vec<usize>, Vec<usize>) =
            saved.inputs.iter().enumerate().filter(|&(input, _)| cx.needs(input)).unzip();
        if let Some(cotangent) = cotangents.swap_remove(0) {
            let found = saved.sweeper.backward(&saved.goal, cotangent, &wanted)?;
            places.iter().zip(found).for_each(|(&place, gradient)| gradients[place] = gradient);
        }
        // The tiles' own graphs have decided which inputs the goal depends on.
        places.into_iter().for_each(|place| cx.skip(place));
        Ok(gradients)
    }
}
