//! One member of a job, and the roll call that keeps the members in step.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use autograd::Tape;
use tensor_core::{Context, DType, Result, Tensor, bail, ensure, located};

use super::buckets::{self, Exchange};
use super::collective::{Collective, Combination};

/// One of the threads or processes that train together. It stays on its thread.
///
/// Every method that can fail involves all ranks, so all must call those methods in the same order. If they do not,
/// or one returns early, they get an error and do not hang. After an error the job cannot go on.
pub struct Rank {
    index: usize,
    count: usize,
    pub(super) shares_process: bool,
    collective: RefCell<Box<dyn Collective>>,
    /// Set during a call, and left so by one that fails: the others may be anywhere in it.
    has_failed: Cell<bool>,
    calls: Cell<u64>,
}

/// What a rank is about to do with the others.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Average,
    Barrier,
    Broadcast,
    Mean,
    #[cfg_attr(not(feature = "safetensors"), expect(dead_code))]
    ReadCheckpoint,
    Sum,
    Finish,
}

/// In the order of [`Call`].
const CALL_NAMES: [&str; 7] = ["average", "barrier", "broadcast", "mean", "read_checkpoint", "sum", "finish"];

#[located]
impl Rank {
    pub(super) fn new(index: usize, count: usize, shares_process: bool, collective: Box<dyn Collective>) -> Self {
        Self { index, count, shares_process, collective: collective.into(), has_failed: false.into(), calls: 0.into() }
    }

    /// Its number, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of ranks.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether it is rank 0, the one that should print, log and save.
    pub fn is_first(&self) -> bool {
        self.index == 0
    }

    /// Like [`Tape::seeded`], with random numbers that no other rank has.
    pub fn tape(&self, seed: u64, step: usize) -> Tape {
        Tape::seeded(seed, step).shard(self.index)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.together(Call::Barrier, (), |collective, _| collective.barrier())
    }

    /// The mean over all ranks' samples, from each rank's own mean and its number of samples.
    ///
    /// A rank without samples does not count, so its mean may be NaN. If no rank has any, so is the result.
    pub fn mean(&self, own: f64, samples: usize) -> Result<f64> {
        self.together(Call::Mean, (), |collective, _| {
            let mut sums = if samples == 0 { [0.0; 2] } else { [own * samples as f64, samples as f64] };
            collective.all_reduce(bytemuck::cast_slice_mut(&mut sums), Combination::SumF64)?;
            Ok(sums[0] / sums[1])
        })
    }

    /// The sum of the ranks' tensors, such as their confusion matrices. The dtype is a float or `i64`.
    pub fn sum(&self, own: Tensor) -> Result<Tensor> {
        let (shape, dtype) = (own.shape().clone(), own.dtype());
        self.together(Call::Sum, (&shape[..], dtype), |collective, are_alike| {
            ensure!(are_alike, Shape, "the ranks' tensors must have one shape and dtype, and this is {dtype} {shape}");
            ensure!(dtype.is_float() || dtype == DType::I64, DType, "the dtype must be a float or i64, got {dtype}");
            Ok(buckets::exchange(collective, Exchange::Sum, vec![own])?.remove(0))
        })
    }

    /// Finishing is a call like any other, so that a rank that returns early is found out.
    pub(super) fn run<R>(&self, work: impl FnOnce(&Rank) -> Result<R>) -> Result<R> {
        let result = work(self)?;
        self.together(Call::Finish, (), |_, _| Ok(result))
    }

    /// The number of calls so far, which is the same on all ranks.
    pub(super) fn calls(&self) -> u64 {
        self.calls.get()
    }

    /// Runs `work` once all ranks are known to be in the same call, and tells it whether all gave the same `subject`.
    ///
    /// The roll call has one size for every call. So whatever the ranks do, their messages always match.
    pub(super) fn together<R>(
        &self,
        call: Call,
        subject: impl Hash,
        work: impl FnOnce(&mut dyn Collective, bool) -> Result<R>,
    ) -> Result<R> {
        let attend = || {
            ensure!(
                !self.has_failed.replace(true),
                Argument,
                "an earlier call on this rank failed, which ends the job"
            );
            let (mut collective, mut hasher) = (self.collective.borrow_mut(), DefaultHasher::new());
            subject.hash(&mut hasher);
            // The greatest of the complements is the complement of the least.
            let mut extremes = [call as i64, hasher.finish() as i64].map(|own| [own, !own]);
            collective.all_reduce(bytemuck::cast_slice_mut(&mut extremes), Combination::MaxI64)?;
            let [calls, subjects] = extremes.map(|[greatest, complement]| [greatest, !complement]);
            if let Some(other) = calls.into_iter().find(|&other| other != call as i64) {
                let activity = match CALL_NAMES.get(other as usize) {
                    Some(&"finish") | None => "has finished".to_owned(),
                    Some(name) => format!("is in `{name}`"),
                };
                bail!(Argument, "another rank {activity}; all must make the same calls, and take equally many steps")
            }
            let result = work(&mut **collective, subjects[0] == subjects[1])?;
            self.calls.set(self.calls.get() + 1);
            self.has_failed.set(false);
            Ok(result)
        };
        attend().context(CALL_NAMES[call as usize])
    }

    /// The finding of the lowest rank that has one, on every rank.
    pub(super) fn first_finding(&self, collective: &mut dyn Collective, own: Option<String>) -> Result<Option<String>> {
        let mut claim = [self.claim(own.is_some())];
        collective.all_reduce(bytemuck::cast_slice_mut(&mut claim), Combination::MaxI64)?;
        let finding = |root| buckets::text_of(collective, root, &own.unwrap_or_default());
        self.claimant(claim[0]).map(finding).transpose()
    }

    /// A number whose greatest over all ranks gives the lowest rank that claims.
    pub(super) fn claim(&self, claims: bool) -> i64 {
        if claims { (self.count - self.index) as i64 } else { 0 }
    }

    pub(super) fn claimant(&self, greatest_claim: i64) -> Option<usize> {
        (greatest_claim > 0).then(|| self.count - greatest_claim as usize)
    }
}

impl fmt::Debug for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rank({} of {})", self.index, self.count)
    }
}
