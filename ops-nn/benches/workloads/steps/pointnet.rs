//! Shared layers 3-64-128-1024, the maximum over points, and 512-256-40, on 16 clouds of 8,192 points.

use autograd::{Budgeted, Layer, Module, Result, Var};
use harness::{Timer, sized};
use ops_nn::{Activation, BatchNorm, Linear, Sequential, cross_entropy};
use tensor_core::{DType, INFER, RandomStream};

use super::{Model, draw_labels, train};

const CLASSES: usize = 40;

fn unit(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Sequential> {
    let linear = Linear::new(inputs, outputs, random)?.without_bias();
    Ok(Sequential::new().then(linear).then(BatchNorm::new(outputs)?).then(Activation::Relu))
}

#[derive(Module)]
struct PointNet {
    first: Budgeted<Sequential>,
    second: Budgeted<Sequential>,
    wide: Budgeted<Sequential>,
    head: Budgeted<Sequential>,
}

impl Model for PointNet {
    fn loss<'t>(&self, points: Var<'t>, labels: Var<'t>) -> Result<Var<'t>> {
        let [clouds, count, _] = points.shape().to_array()?;
        let x = self.second.forward(self.first.forward(points.flatten(0, 1)?)?)?;
        let x = self.wide.run([x], move |wide, [x]| wide.forward(x)?.reshape([clouds, count, INFER])?.max_over(1))?;
        self.head.run([x, labels], |head, [x, labels]| cross_entropy(head.forward(x)?, labels))
    }
}

pub(super) fn time(timer: &mut Timer) -> Result<()> {
    let (random, [clouds, count]) = (&mut RandomStream::new(0), sized([16, 8192], [4, 8]));
    let head = Sequential::new().then(unit(1024, 512, random)?).then(unit(512, 256, random)?);
    let model = PointNet {
        first: Budgeted::new(unit(3, 64, random)?),
        second: Budgeted::new(unit(64, 128, random)?),
        wide: Budgeted::new(unit(128, 1024, random)?),
        head: Budgeted::new(head.then(Linear::new(256, CLASSES, random)?)),
    };
    let batch = [random.normal([clouds, count, 3], DType::F32)?, draw_labels(random, &[clouds], CLASSES)?];
    train(timer, model, batch, CLASSES, false)
}
