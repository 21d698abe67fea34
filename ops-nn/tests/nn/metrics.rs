use std::fs;
use std::ops::Range;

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
fn nan_logits_predict_no_class() -> Result<()> {
    let labels = Tensor::from_vec(vec![0u8, 0, 1, 1], [1, 4])?;
    assert_eq!(accuracy(&Tensor::full([1, 2, 4], f64::NAN, DType::F32)?, &labels)?, 0.0);
    let logits = Tensor::from_vec(vec![1.0, f64::NAN, 0.0, f64::NEG_INFINITY, 0.0, 0.0, f64::NAN, 1.0], [1, 2, 4])?;
    assert_eq!((accuracy(&logits, &labels)?, hard_dice(&logits, &labels)?), (0.5, vec![2.0 / 3.0; 2]));
    assert!(accuracy(&logits.narrow(0, ..0)?, &labels.narrow(0, ..0)?)?.is_nan());
    Ok(())
}

#[test]
fn rows_that_a_run_will_write_again_are_set_aside() -> Result<()> {
    for (extension, header_lines) in [("csv", 1), ("jsonl", 0)] {
        let folder = tempfile::tempdir()?;
        let path = |stem: &str| folder.path().join(format!("{stem}.{extension}"));
        let run = |steps: Range<usize>| {
            let mut log = MetricLog::open(path("log"), ["loss"], steps.start)?;
            steps.into_iter().try_for_each(|step| log.record(step, [0.5]))?;
            Ok::<_, ops_nn::Error>(fs::read_to_string(path("log"))?)
        };
        let (first, second) = (run(0..1000)?, run(0..3)?);
        assert_eq!(run(2..4)?.lines().count(), header_lines + 4);
        run(4..5)?;
        assert_eq!(fs::read_to_string(path("log.earlier-1"))?, first);
        let header_and_last = second.lines().take(header_lines).chain(second.lines().last());
        assert!(fs::read_to_string(path("log.earlier-2"))?.lines().eq(header_and_last));
        assert_eq!(folder.path().read_dir()?.count(), 3);
    }
    Ok(())
}

#[test]
fn a_log_opens_wherever_a_write_was_cut() -> Result<()> {
    for name in ["log.csv", "log.jsonl"] {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        let mut log = MetricLog::open(&path, ["loss"], 0)?;
        (0..3).try_for_each(|step| log.record(step, [0.5]))?;
        let whole = fs::read_to_string(&path)?;
        for cut in (0..whole.len()).map(|length| &whole[..length]) {
            fs::write(&path, cut)?;
            MetricLog::open(&path, ["loss"], 3)?.record(3, [0.5])?;
            let text = fs::read_to_string(&path)?;
            assert!(text.starts_with(&cut[..cut.rfind('\n').unwrap_or(0)]));
            assert!(text.lines().all(|line| line.split(',').count() == 4), "{text}");
        }
        // A writer went on after a part of a row.
        let damaged = whole.replacen("0.5,", "0.5", 2).replacen("0.5", "0.5,", 1);
        fs::write(&path, &damaged)?;
        MetricLog::open(&path, ["loss"], 3)?;
        assert_eq!(fs::read_to_string(&path)?, damaged);
    }
    Ok(())
}

/// The test runs again in a process whose files cannot grow past a few hundred bytes.
#[cfg(unix)]
#[test]
fn a_failed_write_leaves_no_part_of_its_row() -> Result<()> {
    const VARIABLE: &str = "OPS_NN_FULL_DISK";
    if std::env::var_os(VARIABLE).is_none() {
        let script =
            r#"trap "" XFSZ; ulimit -f 1; exec "$0" "$@" --exact metrics::a_failed_write_leaves_no_part_of_its_row"#;
        let output = std::process::Command::new("sh")
            .args(["-c", script])
            .args(harness::this_program()?)
            .env(VARIABLE, "")
            .output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let (path, names) = (folder.path().join("log.csv"), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    let mut log = MetricLog::open(&path, names, 0)?;
    let failed = (0..100).find(|&step| log.record(step, [-1.234_567_890_123_4e-100; 8]).is_err()).unwrap();
    // A short row still fits.
    log.record(failed, [0.0; 8])?;
    let text = fs::read_to_string(&path)?;
    assert!(
        text.ends_with('\n') && text.lines().map(|line| line.split(',').count()).eq(vec![11; failed + 2]),
        "{text}"
    );
    MetricLog::open(&path, names, failed + 1).map(drop)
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

#[test]
fn two_logs_on_one_file_write_whole_rows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("log.csv");
    let mut first = MetricLog::open(&path, ["loss"], 0)?;
    (0..9).try_for_each(|step| first.record(step, [1.0]))?;
    let mut second = MetricLog::open(&path, ["loss"], 0)?;
    first.record(9, [1.0])?;
    second.record(0, [2.0])?;
    let text = fs::read_to_string(&path)?;
    assert_eq!(text.lines().map(|row| row.split(',').next().unwrap()).collect::<Vec<_>>(), ["step", "9", "0"]);
    Ok(())
}
