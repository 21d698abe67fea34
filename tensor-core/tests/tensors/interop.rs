use tensor_core::ndarray::{Array, s};
use tensor_core::{Result, Tensor};

use crate::support::*;

#[test]
fn arrays_go_in_and_out_without_a_copy() -> Result<()> {
    let whole = Array::from_shape_fn((4, 5, 6), |(i, j, k)| (100 * i + 10 * j + k) as f32);
    let array = whole.slice_move(s![1.., ..;-2, 2..5]).reversed_axes();
    let (want, address) = (array.clone().into_dyn(), array.as_ptr());
    let mut x = Tensor::try_from(array)?;
    assert_eq!(x.as_ndarray::<f32>()?.as_ptr(), address);
    assert_eq!((x.as_ndarray::<f32>()?, x.to_ndarray::<f32>()?), (want.view(), want.clone()));
    x.as_ndarray_mut::<f32>()?[[0, 0, 1]] = -1.0;
    assert_eq!(x.to_vec::<f32>()?[..3], [142.0, -1.0, 342.0]);
    Ok(())
}

#[test]
fn the_version_1_sample_reads_and_is_written_the_same() -> Result<()> {
    let sample: String = include_str!("../samples/tensors-v1.json").split_whitespace().collect();
    let tensors: Vec<Tensor> = serde_json::from_str(&sample).unwrap();
    assert_values(Ok(tensors[0].clone()), &[0.1f32.into(), f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    assert_eq!(tensors[1].item::<f64>()?, 0.1 + 0.2);
    assert_eq!(tensors[2].to_vec::<i64>()?, [i64::MIN, (1 << 53) + 1]);
    assert_eq!(serde_json::to_string(&tensors).unwrap(), sample);
    Ok(())
}

#[test]
fn text_keeps_every_bit_and_unknown_fields_are_skipped() -> Result<()> {
    let values = [7.038531e-26, -7.038531e-26, -0.0, f32::MAX, f32::from_bits(1)];
    let text = serde_json::to_string(&Tensor::from_slice(&values, [5])?).unwrap();
    let found: Tensor = serde_json::from_str(&text.replacen('{', r#"{"note":[1],"#, 1)).unwrap();
    assert!(found.to_vec::<f32>()?.into_iter().map(f32::to_bits).eq(values.map(f32::to_bits)), "{text}");
    Ok(())
}

#[test]
fn a_damaged_or_newer_tensor_is_refused() {
    for (text, cause) in [
        (r#"{"version":2,"shape":[],"values":{"f16":[1]}}"#, "format version 2"),
        (r#"{"version":1,"shape":[3],"values":{"u8":[1]}}"#, "holds 3 values, got 1"),
        (r#"{"version":1,"shape":[4294967295,4294967295,4294967295],"values":{"u8":[]}}"#, "too large"),
        (r#"{"version":1,"shape":[],"values":{"f32":[null]}}"#, "expected a number"),
    ] {
        let error = serde_json::from_str::<Tensor>(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
