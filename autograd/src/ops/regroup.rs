//! Which region of a tensor a region of its reshaped form is.
//!
//! The axes of the two shapes fall into groups with equal products. Within a group, a box is the same elements on both
//! sides only if it is one run in row-major order. So the run is widened until it is a box on both.

use std::ops::Range;

use tensor_core::Shape;

use crate::Region;

/// A function that widens a region of `output` as little as it can, and gives the same elements of `input`.
pub(super) fn regrouping(input: Shape, output: Shape) -> impl Fn(&mut Region) -> Region {
    move |region| {
        let (mut source, mut starts) = (Region::whole(&input), [0, 0]);
        while let Some([from, to]) = next_group([&input, &output], starts) {
            starts = [from.end, to.end];
            let (source, region) = (&mut source[from.clone()], &mut region[to.clone()]);
            let mut run = run_of(region, &output[to.clone()]);
            loop {
                enclose(region, &output[to.clone()], &run);
                enclose(source, &input[from.clone()], &run_of(region, &output[to.clone()]));
                let wider = run_of(source, &input[from.clone()]);
                if wider == run {
                    break;
                }
                run = wider;
            }
        }
        source
    }
}

/// The fewest axes of each shape, from `starts` on, that have the same product. Axes that are left over have length 1.
fn next_group(shapes: [&[usize]; 2], starts: [usize; 2]) -> Option<[Range<usize>; 2]> {
    let mut products = [*shapes[0].get(starts[0])?, *shapes[1].get(starts[1])?];
    let mut ends = starts.map(|start| start + 1);
    while products[0] != products[1] {
        let side = usize::from(products[1] < products[0]);
        products[side] *= shapes[side].get(ends[side])?;
        ends[side] += 1;
    }
    Some([starts[0]..ends[0], starts[1]..ends[1]])
}

/// The positions from a box's first element to its last.
fn run_of(ranges: &[Range<usize>], lengths: &[usize]) -> Range<usize> {
    let position = |index: fn(&Range<usize>) -> usize| {
        ranges.iter().zip(lengths).fold(0, |position, (range, length)| position * length + index(range))
    };
    position(|range| range.start)..position(|range| range.end - 1) + 1
}

/// Sets `ranges` to the smallest box that holds `run` and is a run itself.
fn enclose(ranges: &mut [Range<usize>], lengths: &[usize], run: &Range<usize>) {
    let (mut stride, mut is_spread) = (lengths.iter().product::<usize>(), false);
    for (range, &length) in ranges.iter_mut().zip(lengths) {
        stride /= length;
        *range = if is_spread { 0..length } else { run.start / stride % length..(run.end - 1) / stride % length + 1 };
        is_spread |= range.len() > 1;
    }
}
