//! Scalars by step, in a text file.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tensor_core::memory::{Account, MIB};
use tensor_core::{Context, Device, Result, bail, ensure};

/// The longest line that is read, so that a foreign file without line ends is not held whole.
const MOST_LINE_BYTES: usize = 16 * MIB;

/// A `.csv` or `.jsonl` file with a row for each record: `step`, your columns, `live_bytes` and `peak_bytes`.
///
/// The bytes are those of the current memory account, or else of the process. Each row is written at once, so a killed
/// run loses none. JSON has `null` for a value that is not finite.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("log.csv");
/// let mut log = ops_nn::MetricLog::open(&path, ["loss", "rate"], 0)?;
/// log.record(0, [2.5, 0.1])?;
/// assert!(std::fs::read_to_string(&path)?.starts_with("step,loss,rate,live_bytes,peak_bytes\n0,2.5,0.1,"));
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Debug)]
pub struct MetricLog<const N: usize>(Table);

#[derive(Debug)]
struct Table {
    file: File,
    path: PathBuf,
    columns: Vec<String>,
    is_csv: bool,
}

impl<const N: usize> MetricLog<N> {
    /// Opens or creates the log of a run that starts or resumes at `first_step`. Rows from that step on are removed,
    /// since the run will write them again. A file with other columns is an error, and is left as it is.
    ///
    /// A column's name starts with a letter, and goes on with letters, digits, spaces and `_-./`.
    pub fn open(path: impl AsRef<Path>, columns: [&str; N], first_step: usize) -> Result<Self> {
        Table::open(path.as_ref(), &columns, first_step).map(Self).context(path.as_ref().display())
    }

    /// Appends a row.
    pub fn record(&mut self, step: usize, values: [f64; N]) -> Result<()> {
        self.0.append(step, &values).context(self.0.path.display())
    }
}

impl Table {
    fn open(path: &Path, own_columns: &[&str], first_step: usize) -> Result<Self> {
        let is_csv = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "csv" => true,
            Some(extension) if extension == "jsonl" => false,
            _ => bail!(Argument, "the name of a log must end in .csv or .jsonl"),
        };
        let (columns, mut seen) = ([&["step"], own_columns, &["live_bytes", "peak_bytes"]].concat(), HashSet::new());
        for name in &columns {
            let is_plain = name.starts_with(char::is_alphabetic)
                && name.chars().all(|letter| letter.is_alphanumeric() || " _-./".contains(letter));
            ensure!(
                is_plain,
                Argument,
                "a column starts with a letter and has only letters, digits and ` _-./`, got {name:?}"
            );
            ensure!(seen.insert(name), Argument, "the column {name:?} is there twice");
        }
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        let columns = columns.into_iter().map(str::to_owned).collect();
        let mut table = Self { file, path: path.to_owned(), columns, is_csv };
        let kept = table.bytes_before(first_step)?;
        table.file.set_len(kept)?;
        table.file.seek(SeekFrom::End(0))?;
        if is_csv && kept == 0 {
            table.file.write_all((table.columns.join(",") + "\n").as_bytes())?;
        }
        Ok(table)
    }

    /// The length of the header and the whole rows before `first_step`.
    fn bytes_before(&self, first_step: usize) -> Result<u64> {
        let (mut reader, mut line, mut kept) = (BufReader::new(&self.file), String::new(), 0);
        let mut position = 0;
        for number in 1u64.. {
            line.clear();
            let len = reader.by_ref().take(MOST_LINE_BYTES as u64).read_line(&mut line)?;
            ensure!(len < MOST_LINE_BYTES, Limit, "line {number} reaches the limit of {MOST_LINE_BYTES} bytes");
            position += len as u64;
            // A last row without its end was cut short. As the first row, that could as well be someone else's file.
            if len == 0 || (kept > 0 && !line.ends_with('\n')) {
                break;
            }
            let row = line.trim_start_matches('\u{feff}').trim_end();
            if row.is_empty() {
                continue;
            }
            let is_header = self.is_csv && kept == 0 && row == self.columns.join(",");
            let step = self.step_of(row).filter(|_| !self.is_csv || kept > 0);
            ensure!(is_header || step.is_some(), Format, "line {number} does not have the columns {:?}", self.columns);
            if step.is_some_and(|step| step >= first_step as u64) || !line.ends_with('\n') {
                break;
            }
            kept = position;
        }
        Ok(kept)
    }

    fn step_of(&self, row: &str) -> Option<u64> {
        if self.is_csv {
            return row.split(',').next().filter(|_| row.split(',').count() == self.columns.len())?.parse().ok();
        }
        let row: Map<String, Value> = serde_json::from_str(row).ok()?;
        let has_columns = row.len() == self.columns.len() && self.columns.iter().all(|name| row.contains_key(name));
        row.get("step").filter(|_| has_columns)?.as_u64()
    }

    fn append(&mut self, step: usize, values: &[f64]) -> Result<()> {
        let usage = Account::current().unwrap_or_else(|| Account::process(Device::CPU)).usage();
        let number = |value: &f64| if self.is_csv { format!("{value:?}") } else { Value::from(*value).to_string() };
        let bytes = [usage.live, usage.peak].map(|bytes| bytes.to_string());
        let cells = [step.to_string()].into_iter().chain(values.iter().map(number)).chain(bytes);
        let row = if self.is_csv {
            format!("{}\n", cells.collect::<Vec<_>>().join(","))
        } else {
            let fields: Vec<_> =
                self.columns.iter().zip(cells).map(|(name, cell)| format!("\"{name}\":{cell}")).collect();
            format!("{{{}}}\n", fields.join(","))
        };
        Ok(self.file.write_all(row.as_bytes())?)
    }
}
