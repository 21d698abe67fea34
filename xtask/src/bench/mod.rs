//! `cargo xtask bench`.

mod chart;
mod peers;
mod trade_off;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use harness::protocol::{Message, Request, Timing};
use serde::Serialize;
use tensor_core::memory::MIB;
use tensor_core::{Context, Result, bail, ensure};

use crate::targets::{Scope, Target};
use crate::terminal::{Terminal, mebibytes};
use peers::{PeerTiming, Peers};

/// A longer round evens out the noise by itself.
const TIME_FOR_ROUNDS: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The workloads to run. The default is all but those that run only by name.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print one JSON object a line, and nothing else.
    #[arg(long)]
    json: bool,
    /// Time the peers after each workload, and print the fastest one's time over ours.
    #[arg(long)]
    peers: bool,
    /// Take this many turns with the peers, and keep each one's best median. It steadies the ratios on a busy machine.
    /// No further turn starts once a workload has had 45 seconds.
    #[arg(long, default_value = "1", value_name = "N")]
    rounds: NonZeroUsize,
    /// Make the steps fit in this many mebibytes. It exits with 1 if they cannot.
    #[arg(long, value_name = "MIB")]
    budget: Option<u32>,
    /// Lower the budget until the step no longer fits, and draw time against memory.
    #[arg(long, conflicts_with = "budget", requires = "names")]
    trade_off: bool,
    #[command(flatten)]
    scope: Scope,
}

/// One workload's figures, and the peers' if they were asked for.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    own: Timing,
    /// The fastest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    peers: Vec<PeerTiming>,
}

pub(crate) fn run(options: &Options) -> Result<bool> {
    let device = &options.scope.device;
    ensure!(!(options.peers && device.is_emulated()), Argument, "emulated times cannot be compared with the peers'");
    let workloads = options.scope.choose("workloads", &options.names)?;
    let names: Vec<&str> = workloads.iter().map(|(_, name)| name.as_str()).collect();
    let peers = if options.peers { Peers::find(device, &names) } else { Peers::default() };
    let terminal = Terminal::new(workloads.len());
    if options.trade_off {
        return trade_off::run(options, &workloads, &peers, &terminal).map(|()| true);
    }
    let width = names.iter().map(|name| name.len()).fold("workload".len(), usize::max);
    if !options.json {
        let of_peer = if options.peers { "   ratio    peer's ms   its MiB  fastest peer" } else { "" };
        terminal.line(format_args!("{:width$}    median ms  peak MiB{of_peer}", "workload"))?;
    }
    let mut rows = Vec::new();
    for (index, (target, name)) in workloads.iter().enumerate() {
        terminal.progress(index, name, 0, 1);
        let round = || -> Result<Row> {
            let own = measure(target, name, options.budget, &options.scope, &terminal).context(name)?;
            Ok(Row { own, peers: peers.measure(name, |notice| terminal.notice(notice)) })
        };
        let start = Instant::now();
        let mut further = (1..options.rounds.get()).take_while(|_| start.elapsed() < TIME_FOR_ROUNDS);
        match round().and_then(|first| further.try_fold(first, |best, _| Ok(best.best_with(round()?)))) {
            Ok(row) => {
                if options.json {
                    terminal.json(&row)
                } else {
                    terminal.line(format_args!("{name:width$}{}", row.cells()))
                }?;
                rows.push(row);
            }
            Err(error) => terminal.notice(error),
        }
    }
    if !options.json && !device.is_cpu() {
        terminal.line(options.scope.summary(format_args!("{} ran", rows.len())))?;
    }
    if rows.iter().any(|row| row.ratio().is_some()) {
        terminal.notice(chart::write(&rows)?);
    }
    Ok(rows.len() == workloads.len())
}

fn measure(target: &Target, name: &str, budget: Option<u32>, scope: &Scope, terminal: &Terminal) -> Result<Timing> {
    let (mut timing, budget) = (None, budget.map(|mebibytes| (mebibytes as usize).saturating_mul(MIB)));
    target.ask(
        &Request::Run { name: name.to_owned(), steps: None, budget, device: scope.device.clone() },
        |message| match message {
            Message::Shrunk(shrinkage) => {
                terminal.notice(format_args!("{name} is shrunk for the stand-in: {shrinkage}."))
            }
            Message::Timing(result) => timing = Some(result),
            _ => {}
        },
    )?;
    let Some(timing) = timing else { bail!(Check, "it gave no result") };
    Ok(timing)
}

impl Row {
    /// The better of two rounds, for us and for each peer.
    fn best_with(self, other: Self) -> Self {
        let (mut peers, mut seen) = (Vec::from_iter(self.peers.into_iter().chain(other.peers)), HashSet::new());
        peers.sort_by(|a, b| a.ms.total_cmp(&b.ms));
        peers.retain(|timing| seen.insert(timing.peer.clone()));
        Self { own: if other.own.ms < self.own.ms { other.own } else { self.own }, peers }
    }

    /// The fastest peer's time over ours, with that peer.
    fn ratio(&self) -> Option<(f64, &PeerTiming)> {
        self.peers.first().map(|peer| (peer.ms / self.own.ms, peer))
    }

    fn cells(&self) -> String {
        let of_peer = self.ratio().map_or_else(String::new, |(ratio, PeerTiming { peer, ms, peak_bytes })| {
            let peak = peak_bytes.map_or("-".to_owned(), |bytes| format!("{:.1}", mebibytes(bytes)));
            format!(" {ratio:>7.2} {ms:>12.3} {peak:>9}  {peer}")
        });
        format!(" {:>12.3} {:>9.1}{of_peer}", self.own.ms, mebibytes(self.own.peak_bytes))
    }
}
