//! Tests that need the process to themselves: its threads, its resident memory, and a fork.

use std::sync::{Barrier, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tensor_core::cpu::parallel;
use tensor_core::{DType, Result, Tensor};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn threaded_sum_is_right() -> bool {
    let sum = || -> Result<f64> { Tensor::ones([1 << 20], DType::F32)?.sum()?.item() };
    sum().is_ok_and(|sum| sum == f64::from(1 << 20))
}

/// Whether a sum ends while `occupy` keeps `count` threads in the job that it is given.
fn sums_beside(count: usize, occupy: impl FnOnce(&(dyn Fn() + Sync)) + Send) -> bool {
    let (barrier, (sender, receiver)) = (Barrier::new(count + 1), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(|| occupy(&|| _ = (barrier.wait(), barrier.wait())));
        barrier.wait();
        scope.spawn(move || sender.send(threaded_sum_is_right()));
        let has_ended = receiver.recv_timeout(PATIENCE) == Ok(true);
        barrier.wait();
        has_ended
    })
}

#[test]
fn an_op_does_not_wait_for_long_jobs_on_the_global_pool() {
    let _alone = alone();
    assert!(sums_beside(rayon::current_num_threads(), |job| _ = rayon::broadcast(|_| job())));
}

#[test]
fn an_op_does_not_wait_for_the_long_ops_of_other_threads() {
    let _alone = alone();
    let threads = parallel::threads();
    assert!(sums_beside(threads, |job| parallel::for_each(0..threads, |_| job())));
}

#[test]
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "a fork has no safe form")]
fn the_child_of_a_fork_has_threads_of_its_own() {
    let _alone = alone();
    assert!(threaded_sum_is_right());
    // SAFETY: no other test runs, so no lock is held. The child ends without returning to the test runner.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            let all_threads = Barrier::new(parallel::threads());
            parallel::for_each(0..parallel::threads(), |_| _ = all_threads.wait());
            libc::_exit((!threaded_sum_is_right()).into());
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}

#[cfg(target_os = "linux")]
fn resident() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kilobytes = status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
    Ok(kilobytes.unwrap().parse::<usize>().unwrap() << 10)
}

#[test]
#[cfg(target_os = "linux")]
fn the_cache_gives_way_to_a_budget() -> Result<()> {
    use tensor_core::memory::{self, Account, MIB};

    let (_alone, account) = (alone(), Account::new(tensor_core::Device::CPU));
    memory::empty_cache();
    let before = resident()?;
    account.set_budget(Some(64 * MIB));
    account.run(|| {
        (1..40).try_for_each(|size| {
            let _tensor = Tensor::ones([size * MIB], DType::U8)?;
            assert!(resident()? < before + 68 * MIB, "{} MiB are resident", (resident()? - before) / MIB);
            Ok(())
        })
    })
}

#[test]
#[cfg(target_os = "linux")]
fn small_tensors_give_their_pages_back() -> Result<()> {
    use tensor_core::memory::{self, MIB};

    let _alone = alone();
    // 128 MiB, below a tensor that stays and so keeps the heap from shrinking by itself.
    let spike = || -> Result<Tensor> {
        let tensors = (0..8193).map(|_| Tensor::ones([4096], DType::F32));
        Ok(tensors.collect::<Result<Vec<_>>>()?.pop().unwrap())
    };
    memory::empty_cache();
    let (before, _first) = (resident()?, spike()?);
    assert!(resident()? < before + 16 * MIB, "one spike is given back at once");
    let _second = spike()?;
    memory::empty_cache();
    assert!(resident()? < before + 4 * MIB, "a repeated one is given back on request");
    Ok(())
}
