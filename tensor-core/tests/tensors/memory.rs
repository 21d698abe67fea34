use std::sync::{Arc, Mutex};

use tensor_core::cpu::parallel;
use tensor_core::memory::{self, Account, Buffer, Keeper, MIB, Refusal, Reservation};
use tensor_core::{DType, Device, ErrorKind, Result, Tensor, ensure};

fn bytes(count: usize) -> Result<Tensor> {
    Tensor::zeros([count], DType::U8)
}

fn live_and_peak(account: &Account) -> (usize, usize) {
    (account.usage().live, account.usage().peak)
}

#[test]
fn an_account_counts_each_storage_once_and_until_any_thread_frees_it() -> Result<()> {
    let account = Account::new(Device::CPU);
    let x = account.run(|| {
        let (x, _temporary) = (bytes(1000)?, bytes(500)?);
        x.clone().narrow(0, ..1)?.expand([1_000_000])
    })?;
    assert_eq!(live_and_peak(&account), (1000, 1500));
    std::thread::spawn(move || drop(x)).join().unwrap();
    account.reset_peak();
    assert_eq!(live_and_peak(&account), (0, 0));
    Ok(())
}

#[test]
fn workers_and_inner_accounts_are_charged_to_the_outer() -> Result<()> {
    let outer = Account::new(Device::CPU);
    let (inner, kept) = outer.run(|| {
        let (inner, barrier) = (Account::new(Device::CPU), std::sync::Barrier::new(2));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        // The barrier makes sure that two threads take part.
        let job = |_| Buffer::<u8>::zeroed(100).inspect(|_| _ = barrier.wait());
        let buffers = pool.install(|| inner.run(|| parallel::try_map(0..2, job)));
        (inner, (buffers, Reservation::new(7)))
    });
    assert_eq!((inner.usage().live, outer.usage().live), (200, 207));
    drop(kept);
    assert_eq!(outer.usage().live, 0);
    Ok(())
}

#[test]
fn an_adopted_vector_is_charged_by_capacity_and_not_copied() -> Result<()> {
    let (account, mut values) = (Account::new(Device::CPU), Vec::with_capacity(100));
    values.push(1.0f32);
    let address = values.as_ptr();
    let x = account.run(|| Tensor::from_vec(values, [1]))?;
    assert_eq!((account.usage().live, x.as_slice()?.as_ptr()), (400, address));
    Ok(())
}

#[test]
fn a_passed_budget_is_an_error_that_leaves_no_trace() {
    let outer = Account::new(Device::CPU);
    outer.set_budget(Some(1000));
    outer.run(|| {
        let inner = Account::new(Device::CPU);
        let _held = inner.run(|| bytes(600)).unwrap();
        let error = inner.run(|| bytes(401)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("401 bytes on top of 600 live ones pass the budget of 1000"), "{error}");
        assert_eq!((live_and_peak(&inner), live_and_peak(&outer)), ((600, 600), (600, 600)));
        assert!(bytes(400).is_ok());
    });
}

/// Gives up its tensors one by one, and then allows up to 3 MiB.
struct Spares(Mutex<Vec<Tensor>>);

impl Keeper for Spares {
    fn release(&self) -> bool {
        self.0.lock().unwrap().pop().is_some()
    }

    fn overdraw(&self, needed: usize) -> Result<()> {
        ensure!(needed <= 3 * MIB, OutOfMemory, "{needed} bytes are too many");
        Ok(())
    }
}

#[test]
fn a_keeper_frees_no_more_than_a_request_needs_and_then_decides() -> Result<()> {
    let account = Account::new(Device::CPU);
    account.run(|| {
        let spares = Arc::new(Spares(Mutex::new((0..4).map(|_| bytes(MIB / 4)).collect::<Result<_>>()?)));
        account.set_budget(Some(MIB));
        account.set_keeper(Some(spares.clone()));
        let _first = bytes(MIB / 2)?;
        assert_eq!((spares.0.lock().unwrap().len(), account.usage().peak), (2, MIB));
        let mut beyond = Buffer::<u8>::zeroed(2 * MIB)?;
        beyond[MIB] = 1;
        assert_eq!((beyond.iter().sum::<u8>(), account.usage().live), (1, 5 * MIB / 2));
        assert!(bytes(MIB).unwrap_err().to_string().contains("too many"));
        Ok(())
    })
}

#[test]
fn a_loop_leaves_out_the_threads_whose_scratch_would_pass_the_budget() -> Result<()> {
    let (account, done) = (Account::new(Device::CPU), Mutex::new(0));
    account.set_budget(Some(3 * MIB));
    let work = |_: &mut Tensor, _| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        *done.lock().unwrap() += 1;
        Ok(())
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    pool.install(|| account.run(|| parallel::try_for_each_with(0..64, || bytes(MIB), work)))?;
    assert_eq!(done.into_inner().unwrap(), 64);
    Ok(())
}

#[test]
fn a_placeholder_takes_no_memory_and_is_refilled_as_the_same_view() -> Result<()> {
    let whole = Tensor::from_vec((0..6).map(f64::from).collect(), [2, 3])?;
    let view = whole.transpose(0, 1)?.narrow(0, 1..)?;
    let absent = view.to_placeholder();
    assert!(absent.storage_bytes() == 0 && absent.to_vec::<f64>().is_err() && absent.sum().is_err());
    let in_other_order = whole.transpose(0, 1)?.copy()?.transpose(0, 1)?;
    assert_eq!(absent.refill(&whole.to_placeholder(), in_other_order)?.to_vec::<f64>()?, [1.0, 4.0, 2.0, 5.0]);
    Ok(())
}

#[test]
fn a_tag_is_seen_by_views_and_ends_with_a_write() -> Result<()> {
    let mut x = bytes(4)?;
    x.set_tag(Arc::new(7u8));
    assert_eq!(x.narrow(0, 1..)?.tag::<u8>(), Some(&7));
    x.as_slice_mut::<u8>()?[0] = 1;
    assert_eq!(x.tag::<u8>(), None);
    Ok(())
}

#[test]
fn a_failed_allocation_is_an_error() {
    let account = Account::new(Device::CPU);
    assert_eq!(
        account.run(|| Buffer::<u8>::zeroed(isize::MAX as usize / 2)).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
    assert_eq!(Buffer::<f64>::zeroed(usize::MAX / 4).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(live_and_peak(&account), (0, 0));
}

#[test]
fn chosen_requests_are_refused() {
    let account = Account::new(Device::CPU);
    for (refusal, want) in [
        (Refusal::Only(2), [true, false, true]),
        (Refusal::From(2), [true, false, false]),
        (Refusal::Only(4), [true; 3]),
    ] {
        account.refuse(refusal);
        assert_eq!(account.run(|| [1, 1, 1].map(|count| bytes(count).is_ok())), want);
        assert_eq!(account.has_refused(), want.contains(&false));
    }
}

#[test]
fn reused_buffers_are_cleared_and_aligned_and_the_cache_is_bounded() -> Result<()> {
    for _ in 0..3 {
        let mut buffer = Buffer::<f32>::zeroed(MIB + 3)?;
        assert!(buffer.iter().all(|&value| value == 0.0) && buffer.as_ptr().addr().is_multiple_of(64));
        buffer.fill(1.0);
    }
    drop((0..40).map(|extra| bytes((8 + extra) * MIB)).collect::<Result<Vec<_>>>()?);
    assert!(Account::process(Device::CPU).usage().cached <= memory::cache_limit());
    Ok(())
}

#[test]
fn a_write_copies_shared_storage_only() -> Result<()> {
    let mut x = bytes(4)?;
    let (clone, original) = (x.clone(), x.storage_id());
    x.as_slice_mut::<u8>()?[0] = 1;
    let copied = x.storage_id();
    x.as_slice_mut::<u8>()?[1] = 2;
    assert_eq!((clone.to_vec::<u8>()?, x.to_vec::<u8>()?), (vec![0; 4], vec![1, 2, 0, 0]));
    assert!(copied != original && copied == x.storage_id());
    Ok(())
}

#[test]
fn lent_values_are_read_in_place_never_written_and_let_go() -> Result<()> {
    let (values, account) = (std::sync::Arc::<[f32]>::from([1.0, 2.0, 3.0, 4.0]), Account::new(Device::CPU));
    let lend = || Tensor::from_shared(values.clone(), [2, 2]);
    let mut x = account.run(lend)?;
    assert_eq!((x.as_slice::<f32>()?.as_ptr(), live_and_peak(&account)), (values.as_ptr(), (0, 0)));
    assert!(x.is_shared() && x.as_slice::<f64>().is_err() && Tensor::from_shared(values.clone(), [3]).is_err());
    x.as_slice_mut::<f32>()?[0] = 9.0;
    assert_eq!((lend()?.transpose(0, 1)? * 2.0)?.to_vec::<f32>()?, [2.0, 6.0, 4.0, 8.0]);
    assert_eq!((-lend()?)?.to_vec::<f32>()?, [-1.0, -2.0, -3.0, -4.0]);
    assert_eq!((&*values, std::sync::Arc::strong_count(&values)), (&[1.0, 2.0, 3.0, 4.0][..], 1));
    Ok(())
}

#[test]
fn an_interruption_reaches_every_job_and_ends_with_its_work() {
    use tensor_core::cpu::parallel::{ensure_not_interrupted, for_each, interruptible};
    let job = |_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        assert_eq!(ensure_not_interrupted().unwrap_err().kind(), ErrorKind::Interrupted);
    };
    interruptible(std::sync::Arc::new(true.into()), || for_each(0..16, job));
    for_each(0..16, |_| ensure_not_interrupted().unwrap());
}
