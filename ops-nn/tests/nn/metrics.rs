use std::fs;

use autograd::{Result, Tensor};
use ops_nn::{MetricLog, accuracy, hard_dice};
use tensor_core::memory::Account;
use tensor_core::{DType, Device};

use crate::support::assert_fails;

#[test]
fn scores_count_by_class() -> Result<()> {
    let logits = Tensor::from_vec(vec![0i64, 1, 1, 1], [4])?.one_hot(3, DType::F32)?;
    let labels = Tensor::from_vec(vec![0u8, 0, 1, 1], [4])?;
    assert_eq!(accuracy(&logits, &labels)?, 0.75);
    let dice = hard_dice(&logits, &labels)?;
    assert!(dice[..2] == [2.0 / 3.0, 0.8] && dice[2].is_nan());
    assert_fails(accuracy(&logits, &labels.unsqueeze(1)?), &["accuracy", "[4, 1]"]);
    assert_fails(hard_dice(&logits, &(labels + 2)?), &["hard_dice", "the labels", "index 3"]);
    Ok(())
}

#[test]
fn a_resumed_log_has_each_step_once() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let csv = "step,loss,live_bytes,peak_bytes\n0,0.5,0,80\n1,NaN,0,80\n";
    let json = "{\"step\":0,\"loss\":0.5,\"live_bytes\":0,\"peak_bytes\":80}\n\
                {\"step\":1,\"loss\":null,\"live_bytes\":0,\"peak_bytes\":80}\n";
    for (name, want) in [("log.csv", csv), ("log.jsonl", json)] {
        let path = folder.path().join(name);
        Account::new(Device::CPU).run(|| {
            Tensor::zeros([10], DType::F64)?;
            let mut log = MetricLog::open(&path, ["loss"], 0)?;
            (0..3).try_for_each(|step| log.record(step, [0.5]))?;
            MetricLog::open(&path, ["loss"], 1)?.record(1, [f64::NAN])
        })?;
        assert_eq!(fs::read_to_string(&path)?, want);
        fs::write(&path, format!("{want}2,0."))?;
        MetricLog::open(&path, ["loss"], 9)?;
        assert_fails(MetricLog::open(&path, ["accuracy"], 0), &[name, "line 1"]);
        assert_eq!(fs::read_to_string(&path)?, want);

        let edited = format!("\r\n{}", want.replacen('\n', "\r\n\r\n", 1));
        fs::write(&path, format!("{edited}\n"))?;
        MetricLog::open(&path, ["loss"], 9)?;
        assert_eq!(fs::read_to_string(&path)?, edited);
    }
    let foreign = folder.path().join("zeros.csv");
    fs::File::create(&foreign)?.set_len(17 << 20)?;
    assert_fails(MetricLog::open(&foreign, ["loss"], 0), &["zeros.csv", "line 1", "limit"]);
    assert_fails(MetricLog::open(folder.path().join("log.txt"), ["loss"], 0), &["log.txt", ".csv"]);
    assert_fails(MetricLog::open(folder.path().join("a.csv"), ["=1,2"], 0), &["=1,2"]);
    assert_fails(MetricLog::open(folder.path().join("a.csv"), ["step"], 0), &["twice"]);
    Ok(())
}
