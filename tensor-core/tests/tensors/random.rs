use std::collections::HashSet;

use tensor_core::{DType, RandomStream, Result};

#[test]
fn blocks_are_those_of_philox() {
    let mut stream = RandomStream::new(0x1234_5678_9abc_def0);
    for draw in 0..3 {
        let want = rand_philox::philox4x32_10([7, 5, draw, 0], [0x9abc_def0, 0x1234_5678]);
        assert_eq!(stream.block(5 << 32 | 7), want);
        stream.next_f64();
    }
}

#[test]
fn distributions_have_their_moments() -> Result<()> {
    let (mut random, count) = (RandomStream::new(0), 200_001);
    let integers = random.integers([count], -2..4)?.to_dtype(DType::F64)?;
    let uniform = random.uniform([count], DType::F32)?;
    assert!(uniform.min()?.item::<f64>()? >= 0.0 && uniform.max()?.item::<f64>()? < 1.0);
    assert_eq!((integers.min()?.item()?, integers.max()?.item()?), (-2i64, 3i64));
    let normal = random.normal([count], DType::F64)?;
    for (x, mean, variance) in [
        (uniform, 0.5, 1.0 / 12.0),
        (normal.clone(), 0.0, 1.0),
        (normal.square()?, 1.0, 2.0),
        (integers, 0.5, 35.0 / 12.0),
    ] {
        let (got_mean, got_variance) = (x.mean()?.item::<f64>()?, x.variance()?.item::<f64>()?);
        assert!(
            (got_mean - mean).abs() < 4.0 * (variance / count as f64).sqrt(),
            "the mean is {got_mean}, and not {mean}"
        );
        assert!((got_variance / variance - 1.0).abs() < 0.03, "the variance is {got_variance}, and not {variance}");
    }
    Ok(())
}

#[test]
fn every_permutation_is_about_as_likely() -> Result<()> {
    let (mut random, mut counts) = (RandomStream::new(0), std::collections::BTreeMap::new());
    for _ in 0..6000 {
        *counts.entry(random.permutation(3)?.to_vec::<i64>()?).or_insert(0) += 1;
    }
    assert!(counts.len() == 6 && counts.values().all(|count| (880..1120).contains(count)), "{counts:?}");
    Ok(())
}

#[test]
fn derived_streams_differ_and_a_stored_stream_continues() {
    let mut stream = RandomStream::new(5);
    let streams = [stream.derive(0), stream.derive(1), stream.derive(0).derive(1), RandomStream::new(6)];
    let forks = [stream.fork(), stream.fork(), stream.clone()];
    assert_eq!(streams.iter().chain(&forks).map(|stream| stream.block(0)).collect::<HashSet<_>>().len(), 7);
    let mut stored: RandomStream = serde_json::from_str(r#"{"key": 5, "draws": 2}"#).unwrap();
    assert_eq!(stored.next_f64(), stream.next_f64());
}
