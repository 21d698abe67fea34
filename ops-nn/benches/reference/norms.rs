//! The cases of batch, group, instance and layer norm.

use autograd::{Layer, Result, Tape};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm};

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let Some(norm) = build(case)? else { return Ok(Verdict::Unknown) };
    norm.set_dtype(case.dtype())?;
    norm.set_device(case.device())?;
    let mut params = norm.named_params();
    params.retain(|(name, _)| name != "num_batches_tracked");
    params.iter().try_for_each(|(name, param)| param.set(case.input(name)?))?;

    let tape = Tape::new().training(case.option::<Option<bool>>("training")?.unwrap_or(true));
    let x = tape.watch(case.input("x")?);
    let y = norm.forward(x.clone())?;
    let gradients = tape.backward_from([(y.clone(), case.input("dy")?)])?;

    // Rounding an input with a huge mean to `f32` already loses digits of its spread.
    let (for_f64, for_f32) = if case.name() == "group_offset" { (1e-8, 2e-3) } else { (1e-10, 5e-5) };
    let tolerance = Tolerance::Mixed(case.by_dtype(for_f64, for_f32));
    case.expect("y", y.value(), tolerance)?;
    case.expect("grad.x", &gradients.of(&x)?, tolerance)?;
    for (name, param) in &params {
        if param.is_buffer() {
            case.expect(&format!("{name}_after"), &param.value(), tolerance)?;
        } else {
            case.expect(&format!("grad.{name}"), &gradients.of(param)?, tolerance)?;
        }
    }
    Ok(Verdict::Passed)
}

fn build(case: &Case) -> Result<Option<Box<dyn Layer>>> {
    let (channels, epsilon) = (|| case.stored("x")?.length(1), || case.option("eps"));
    let momentum = || Ok::<_, autograd::Error>(case.option::<Option<f64>>("momentum")?.unwrap_or(0.1));
    let (is_affine, has_bias, is_tracked) = (case.has("weight"), case.has("bias"), case.has("running_mean"));
    Ok(Some(match case.text("op") {
        Some("batch_norm") => {
            let norm = BatchNorm::new(channels()?)?.epsilon(epsilon()?).momentum(momentum()?);
            let norm = if is_affine { norm } else { norm.without_affine() };
            Box::new(if is_tracked { norm } else { norm.without_running_statistics() })
        }
        Some("instance_norm") => {
            let norm = InstanceNorm::new(channels()?)?.epsilon(epsilon()?).momentum(momentum()?);
            let norm = if is_affine { norm.with_affine()? } else { norm };
            Box::new(if is_tracked { norm.with_running_statistics()? } else { norm })
        }
        Some("group_norm") => {
            let norm = GroupNorm::new(case.option("groups")?, channels()?)?.epsilon(epsilon()?);
            Box::new(if is_affine { norm } else { norm.without_affine() })
        }
        Some("layer_norm") => {
            let norm = LayerNorm::new(case.option::<Vec<usize>>("normalized_shape")?)?.epsilon(epsilon()?);
            let norm = if has_bias { norm } else { norm.without_bias() };
            Box::new(if is_affine { norm } else { norm.without_affine() })
        }
        _ => return Ok(None),
    }))
}
