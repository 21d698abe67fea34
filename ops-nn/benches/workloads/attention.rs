//! Attention with the gradients of its queries, keys and values, for a given cotangent.

use autograd::{Result, Tape, Tensor};
use harness::{Timer, Workload, device, sized};
use ops_nn::Attention;
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    let workloads = [
        Workload::new("attention", |timer| time(timer, [4, 6, 1024, 64], true)),
        Workload::new("attention-one-head", |timer| time(timer, [1, 1, 4096, 64], false)),
    ];
    workloads.map(|workload| workload.on_cuda().when_emulated("one head of 32 tokens")).into()
}

fn time(timer: &mut Timer, shape: [usize; 4], is_causal: bool) -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut draw = || random.normal_on(sized(shape, [1, 1, 32, 64]), DType::F32, device());
    let (inputs, dy) = ([draw()?, draw()?, draw()?], draw()?);
    let results = timer.time(|| {
        let tape = Tape::new();
        let [queries, keys, values] = inputs.clone().map(|input| tape.watch(input));
        let y = Attention::new().causal(is_causal).forward(queries.clone(), keys.clone(), values.clone())?;
        let gradients = tape.backward_from([(y.clone(), dy.clone())])?;
        Ok([gradients.of(&queries)?, gradients.of(&keys)?, gradients.of(&values)?, y.detach()?])
    })?;
    timer.show_inputs(inputs.iter().chain([&dy]))?;
    timer.show_results(&results)?;

    // y is linear in the values, and scaling the queries does what scaling the keys does.
    let dot = |a: &Tensor, b: &Tensor| (a.to_dtype(DType::F64)? * b.to_dtype(DType::F64)?)?.sum()?.item::<f64>();
    let [queries, keys, values] = [0, 1, 2].map(|input| dot(&inputs[input], &results[input]));
    let (gaps, size) = ([queries? - keys?, values? - dot(&results[3], &dy)?], results[3].norm()?.item::<f64>()?);
    ensure!(size > 1.0 && gaps.iter().all(|gap| gap.abs() < 1e-4 * size), Check, "the gradients are off by {gaps:?}");
    Ok(())
}
