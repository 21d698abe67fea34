//! Leaks on purpose, one for each meter, which prove that the meters can fail. They run only by name.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::mem;

use autograd::check::Steps;
use autograd::{Result, Tensor};
use harness::Scenario;
use tensor_core::DType;
use tensor_core::memory::{Account, MIB};

const WARM_UP: usize = 20;
const MEASURED: usize = 200;

pub(crate) fn scenario(name: &'static str, work: fn(&mut Steps) -> Result<()>) -> Scenario {
    Scenario::new(name).steps(WARM_UP, MEASURED).peak_mib(2).only_by_name().run(work)
}

pub(crate) fn tensor(steps: &mut Steps) -> Result<()> {
    steps.try_for_each(|_| Tensor::zeros_on([4], DType::F32, harness::device()).map(mem::forget))
}

pub(crate) fn heap(steps: &mut Steps) -> Result<()> {
    steps.for_each(|_| _ = black_box(Box::leak(Box::new([0u8; 16]))));
    Ok(())
}

pub(crate) fn log(steps: &mut Steps) -> Result<()> {
    let mut log = Vec::new();
    steps.for_each(|_| black_box(&mut log).push([0u8; 16]));
    Ok(())
}

/// Goes round the counting allocator, as a C library would.
#[allow(unsafe_code)]
pub(crate) fn rss(steps: &mut Steps) -> Result<()> {
    let layout = Layout::new::<[u8; 64 << 10]>();
    for _ in steps {
        // SAFETY: the layout's size is not zero.
        let block = unsafe { System.alloc(layout) };
        assert!(!block.is_null());
        // SAFETY: the block is that long, and nothing else refers to it.
        unsafe { block.write_bytes(1, layout.size()) };
        black_box(block);
    }
    Ok(())
}

/// Goes round the check's account, as another library on the same GPU would.
pub(crate) fn pool(steps: &mut Steps) -> Result<()> {
    let (mut kept, elsewhere) = (Vec::new(), Account::process(harness::device()));
    steps
        .try_for_each(|_| elsewhere.run(|| Tensor::zeros_on([4], DType::F32, elsewhere.device())).map(|x| kept.push(x)))
}

pub(crate) fn peak(steps: &mut Steps) -> Result<()> {
    steps.for_each(|_| drop(black_box(vec![1u8; 64 * MIB])));
    Ok(())
}

/// Not a leak, so it must pass: one allocation halfway through, which is kept.
pub(crate) fn lazy_set_up(steps: &mut Steps) -> Result<()> {
    let mut table = None;
    for _ in steps.filter(|step| step.index == WARM_UP + MEASURED / 2) {
        table = Some(black_box(vec![1u8; MIB]));
    }
    assert!(table.is_some());
    Ok(())
}
