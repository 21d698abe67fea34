//! Scalars by step, in a text file.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tensor_core::memory::{Account, MIB};
use tensor_core::{Context, Device, Result, bail, ensure, located};

/// The longest line that is read, so that a foreign file without line ends is not held whole.
const MOST_LINE_BYTES: usize = 16 * MIB;

/// What every row of a `.jsonl` log starts with.
const JSON_START: &str = "{\"step\":";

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
    /// The bytes of the whole lines. Anything after them is from a write that failed.
    length: u64,
    /// Whether there may be such bytes.
    is_torn: bool,
}

#[located]
impl<const N: usize> MetricLog<N> {
    /// Opens or creates the log of a run that starts or resumes at `first_step`. A file with other columns is an
    /// error, and is left as it is.
    ///
    /// The run will write the rows from that step on again, so they are moved to a new file beside the log: those of
    /// `log.csv` to `log.earlier-1.csv`, the next time to `log.earlier-2.csv`, and so on.
    ///
    /// A column's name starts with a letter, and goes on with letters, digits, spaces and `_-./`.
    pub fn open(path: impl AsRef<Path>, columns: [&str; N], first_step: usize) -> Result<Self> {
        Table::open(path.as_ref(), &columns, first_step).map(Self).context(path.as_ref().display())
    }

    /// Appends a row. After an error, such as a full disk, the file is as it was and the log can go on.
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
        let mut table = Self { file, path: path.to_owned(), columns, is_csv, length: 0, is_torn: false };
        let (kept, has_more) = table.find_end(first_step)?;
        table.length = kept;
        if has_more {
            table.set_aside()?;
        }
        table.cut_back()?;
        if kept == 0 {
            table.write(&table.header())?;
        }
        Ok(table)
    }

    /// What the file starts with.
    fn header(&self) -> String {
        if self.is_csv { self.columns.join(",") + "\n" } else { String::new() }
    }

    /// The length of the header and the whole rows before `first_step`, and whether more than blank lines follow.
    fn find_end(&self, first_step: usize) -> Result<(u64, bool)> {
        let (mut reader, mut bytes) = (BufReader::new(&self.file), Vec::new());
        let (mut number, mut position, mut kept) = (0u64, 0, 0);
        loop {
            bytes.clear();
            let len = reader.by_ref().take(MOST_LINE_BYTES as u64).read_until(b'\n', &mut bytes)?;
            (number, position) = (number + 1, position + len as u64);
            ensure!(len < MOST_LINE_BYTES, Limit, "line {number} reaches the limit of {MOST_LINE_BYTES} bytes");
            if len == 0 {
                return Ok((kept, false));
            }
            let (line, is_whole) = (String::from_utf8_lossy(&bytes), bytes.ends_with(b"\n"));
            let row = line.trim_start_matches('\u{feff}').trim_end();
            if row.is_empty() {
                continue;
            }
            // The first line shows whose file this is. A later one that is damaged stays, and so do the rows after it.
            let is_ours = kept > 0 || self.is_first_line(row, is_whole);
            ensure!(is_ours, Format, "line {number} does not have the columns {:?}", self.columns);
            if !is_whole || self.step_of(row).is_some_and(|step| step >= first_step as u64) {
                return Ok((kept, true));
            }
            kept = position;
        }
    }

    /// Whether this log could start with `row`, which a kill may have cut short.
    fn is_first_line(&self, row: &str, is_whole: bool) -> bool {
        match (self.is_csv, is_whole) {
            (true, true) => row == self.header().trim_end(),
            (true, false) => self.header().starts_with(row),
            (false, false) if !row.ends_with('}') => row.starts_with(JSON_START) || JSON_START.starts_with(row),
            (false, _) => self.step_of(row).is_some(),
        }
    }

    /// Copies all that follows the kept lines to a new file, and waits until that is on the disk.
    fn set_aside(&mut self) -> Result<()> {
        let mut number = 1u64;
        let (mut copy, path) = loop {
            let path = self.path.with_extension(format!("earlier-{number}"));
            let path = path.with_added_extension(self.path.extension().unwrap_or_default());
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                created => break (created.context(path.display())?, path),
            }
        };
        let mut fill = || {
            copy.set_permissions(self.file.metadata()?.permissions())?;
            if self.length > 0 {
                copy.write_all(self.header().as_bytes())?;
            }
            self.file.seek(SeekFrom::Start(self.length))?;
            io::copy(&mut self.file, &mut copy)?;
            copy.sync_all()
        };
        fill().inspect_err(|_| _ = fs::remove_file(&path)).context(path.display())
    }

    fn step_of(&self, row: &str) -> Option<u64> {
        if self.is_csv {
            return row.split(',').next().filter(|_| row.split(',').count() == self.columns.len())?.parse().ok();
        }
        // A row may follow the start of one whose write failed.
        let row: Map<String, Value> = serde_json::from_str(&row[row.rfind(JSON_START).unwrap_or(0)..]).ok()?;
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
        Ok(self.write(&row)?)
    }

    /// Appends all of `text` or nothing.
    fn write(&mut self, text: &str) -> io::Result<()> {
        if self.is_torn {
            self.cut_back()?;
        }
        // Another log on this file may have moved its end.
        self.length = self.file.seek(SeekFrom::End(0))?;
        if let Err(error) = self.file.write_all(text.as_bytes()) {
            self.is_torn = true;
            // If this fails too, the next write tries again.
            _ = self.cut_back();
            return Err(error);
        }
        self.length += text.len() as u64;
        Ok(())
    }

    fn cut_back(&mut self) -> io::Result<()> {
        self.file.set_len(self.length)?;
        self.file.seek(SeekFrom::Start(self.length))?;
        self.is_torn = false;
        Ok(())
    }
}
