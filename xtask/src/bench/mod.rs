//! `cargo xtask bench`.

mod chart;
mod peers;
mod trade_off;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;

use harness::protocol::{Message, Request, Timing};
use serde::Serialize;
use tensor_core::memory::MIB;
use tensor_core::{Context, Result, bail, ensure};

use crate::targets::{Scope, Target};
use crate::terminal::{Terminal, mebibytes};
use peers::{PeerTiming, Peers};

/// A peer that takes this many times as long as the fastest sits out further rounds.
const FAR_BEHIND: f64 = 1.5;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The workloads to run. The default is all but those that run only by name.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print one JSON object a line, and nothing else.
    #[arg(long)]
    json: bool,
    /// Time the peers after each workload, and print the time of the fastest one with our result over ours.
    #[arg(long)]
    peers: bool,
    /// Take this many turns with the peers, and keep each one's best median. It steadies the ratios on a busy machine.
    /// Peers that are far behind take only the first.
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
    let peers = options.peers.then(|| Peers::find(device, &names));
    let terminal = Terminal::new(workloads.len());
    if options.trade_off {
        return trade_off::run(options, &workloads, peers.as_ref(), &terminal).map(|()| true);
    }
    let width = names.iter().map(|name| name.len()).fold("workload".len(), usize::max);
    if !options.json {
        let of_peer = if options.peers { "   ratio    peer's ms   our MiB   its MiB  fastest peer" } else { "" };
        terminal.line(format_args!("{:width$}    median ms  peak MiB{of_peer}", "workload"))?;
    }
    let mut rows = Vec::new();
    for (index, (target, name)) in workloads.iter().enumerate() {
        terminal.progress(index, name, 0, 1);
        match Row::measure(target, name, options.budget, peers.as_ref(), options, &terminal) {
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

fn measure(
    target: &Target,
    name: &str,
    budget: Option<u32>,
    exchange: Option<&Path>,
    scope: &Scope,
    terminal: &Terminal,
) -> Result<Timing> {
    let (mut timing, budget) = (None, budget.map(|mebibytes| (mebibytes as usize).saturating_mul(MIB)));
    target.ask(
        &Request::Run {
            name: name.to_owned(),
            steps: None,
            budget,
            exchange: exchange.map(Path::to_owned),
            device: scope.device.clone(),
        },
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
    /// Takes turns with the peers, and keeps each one's best round.
    fn measure(
        target: &Target,
        name: &str,
        budget: Option<u32>,
        peers: Option<&Peers>,
        options: &Options,
        terminal: &Terminal,
    ) -> Result<Self> {
        let round = |chosen: &[&str]| -> Result<Self> {
            let exchange = peers.map(|_| tempfile::tempdir()).transpose()?;
            let exchange = exchange.as_ref().map(|folder| folder.path());
            let own = measure(target, name, budget, exchange, &options.scope, terminal).context(name)?;
            let of_peers = |(peers, exchange): (&Peers, _)| {
                peers.measure(name, exchange, chosen, |notice| terminal.notice(notice))
            };
            Ok(Self::new(own, peers.zip(exchange).map(of_peers).unwrap_or_default()))
        };
        let mut best = round(&[])?;
        for PeerTiming { peer, difference, .. } in best.peers.iter().filter(|timing| !timing.agrees) {
            let difference = difference.unwrap_or(f64::NAN);
            terminal.notice(format_args!(
                "{name}: {peer} does not count, since its result is {difference:.1e} away from ours."
            ));
        }
        for _ in 1..options.rounds.get() {
            let limit = best.ratio().map_or(0.0, |(_, fastest)| FAR_BEHIND * fastest.ms);
            let close = best.peers.iter().filter(|timing| timing.agrees && timing.ms <= limit);
            let next = round(&close.map(|timing| timing.peer.as_str()).collect::<Vec<_>>())?;
            let own = if next.own.ms < best.own.ms { next.own } else { best.own };
            best = Self::new(own, best.peers.into_iter().chain(next.peers).collect());
        }
        Ok(best)
    }

    fn new(own: Timing, mut peers: Vec<PeerTiming>) -> Self {
        let mut seen = HashSet::new();
        peers.sort_by(|a, b| a.ms.total_cmp(&b.ms));
        peers.retain(|timing| seen.insert(timing.peer.clone()));
        Self { own, peers }
    }

    /// The time of the fastest peer that gives our result over ours, with that peer.
    fn ratio(&self) -> Option<(f64, &PeerTiming)> {
        self.peers.iter().find(|peer| peer.agrees).map(|peer| (peer.ms / self.own.ms, peer))
    }

    /// What is held between steps and what a step adds, in MiB: of a peer, or our own.
    fn footprint(&self, peer: Option<&PeerTiming>) -> Option<f64> {
        let own = self.own.footprint?;
        Some(mebibytes(own.held_bytes + peer.map_or(Some(own.rise_bytes), |peer| peer.rise_bytes)?))
    }

    fn cells(&self) -> String {
        let of_peer = self.ratio().map_or_else(String::new, |(ratio, fastest @ PeerTiming { peer, ms, .. })| {
            let [own, its] = [None, Some(fastest)]
                .map(|side| self.footprint(side).map_or("-".to_owned(), |mib| format!("{mib:.1}")));
            format!(" {ratio:>7.2} {ms:>12.3} {own:>9} {its:>9}  {peer}")
        });
        format!(" {:>12.3} {:>9.1}{of_peer}", self.own.ms, mebibytes(self.own.peak_bytes))
    }
}
