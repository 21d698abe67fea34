//! The exact Euclidean distance transform of Felzenszwalb and Huttenlocher (2012).
//!
//! The first axis only needs a count of the steps to the nearest site. After that the planes are independent, and along each of their
//! axes the squared distance is the lower envelope of parabolas. Where only a surface is wanted and lies near the sites, a search
//! around each of its voxels is quicker, and as exact.

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{DType, Result, Tensor, ensure, located, with_simd};

use crate::{Labels, Scan};

/// The steps to a site that is not there.
const FAR: u16 = u16::MAX;
/// A search gives up after this many looks for each voxel of its plane, which keeps the time linear.
const LOOKS: usize = 8;

#[located]
impl Labels {
    /// The distance in millimetres from each voxel's centre to the nearest one whose label is not 0. Without any, it is infinite.
    pub fn distance_transform(&self) -> Result<Scan> {
        let (sides @ [depth, height, width], sites) = (self.grid().sides(), self.data().to_dtype(DType::Bool)?);
        Ok(self.with(Tensor::from_buffer(
            distances(sites.as_slice()?, None, sides, self.grid().spacing())?,
            [1, depth, height, width],
        )?))
    }
}

/// The distance from each `wanted` voxel, in order, to the nearest of the `sites`. `None` wants all.
pub(super) fn distances(
    sites: &[bool],
    wanted: Option<&[bool]>,
    [depth, height, width]: [usize; 3],
    spacing: [f64; 3],
) -> Result<Buffer<f32>> {
    ensure!(depth < FAR.into(), Limit, "a distance transform takes under {FAR} planes, got {depth}");
    let (area, steps) = (height * width, count_steps(sites, height * width)?);
    let of_plane = |plane: usize| wanted.map(|wanted| &wanted[plane * area..][..area]);
    let counts: Vec<usize> = (0..depth)
        .map(|plane| {
            of_plane(plane).map_or(area, |wanted| wanted.iter().map(|&is_wanted| usize::from(is_wanted)).sum())
        })
        .collect();
    let mut distances = Buffer::dirty(counts.iter().sum())?;
    let mut rest = &mut distances[..];
    let jobs =
        counts.iter().enumerate().map(|(plane, &count)| (plane, rest.split_off_mut(..count).unwrap_or_default()));
    let make_scratch = || {
        Ok((
            Buffer::<f64>::dirty(area)?,
            Buffer::<[f64; 3]>::zeroed(height.max(width))?,
            Buffer::<bool>::zeroed(width)?,
        ))
    };
    parallel::try_for_each_with(jobs, make_scratch, |(squares, parabolas, has_wanted), (plane, out)| {
        if out.is_empty() {
            return Ok(());
        }
        for (square, &steps) in squares.iter_mut().zip(&steps[plane * area..]) {
            *square = if steps == FAR { f64::INFINITY } else { (f64::from(steps) * spacing[0]).powi(2) };
        }
        let chosen = || (0..area).filter(|&index| of_plane(plane).is_none_or(|wanted| wanted[index]));
        let mut looks = LOOKS * area;
        let search = |(out, index): (&mut f32, usize)| {
            search(squares, [index / width, index % width, width], spacing, &mut looks)
                .map(|square| *out = square.sqrt() as f32)
        };
        if wanted.is_some() && out.iter_mut().zip(chosen()).try_for_each(search).is_some() {
            return Ok(());
        }
        squares.chunks_mut(width).for_each(|row| lower_envelope(row, 1, spacing[2], parabolas));
        has_wanted.fill(wanted.is_none());
        for row in of_plane(plane).unwrap_or_default().chunks(width) {
            has_wanted.iter_mut().zip(row).for_each(|(any, is_wanted)| *any |= is_wanted);
        }
        (0..width)
            .filter(|&column| has_wanted[column])
            .for_each(|column| lower_envelope(&mut squares[column..], width, spacing[1], parabolas));
        out.iter_mut().zip(chosen()).for_each(|(out, index)| *out = squares[index].sqrt() as f32);
        Ok(())
    })?;
    Ok(distances)
}

/// For each voxel, the planes from it to the nearest site in its line.
fn count_steps(sites: &[bool], area: usize) -> Result<Buffer<u16>> {
    let mut steps = Buffer::<u16>::dirty(sites.len())?;
    with_simd!(_ => {
        for (steps, &is_site) in steps.iter_mut().zip(sites) {
            *steps = if is_site { 0 } else { FAR };
        }
        carry(steps.chunks_mut(area));
        carry(steps.chunks_mut(area).rev());
    });
    Ok(steps)
}

#[inline(always)]
fn carry<'a>(mut planes: impl Iterator<Item = &'a mut [u16]>) {
    let mut before = planes.next().unwrap_or_default();
    for plane in planes {
        for (steps, before) in plane.iter_mut().zip(&*before) {
            *steps = before.saturating_add(1).min(*steps);
        }
        before = plane;
    }
}

/// The least of a plane's squares plus their squared distances from one voxel. It is `None` if the looks run out.
#[inline(always)]
fn search(squares: &[f64], [y, x, width]: [usize; 3], [_, down, across]: [f64; 3], looks: &mut usize) -> Option<f64> {
    let (mut least, height) = (f64::INFINITY, squares.len() / width);
    for rows in 0..height {
        let vertical = (rows as f64 * down).powi(2);
        if vertical >= least {
            break;
        }
        // A step past the border stays on it, which is then taken to be further away than it is.
        let [above, below] =
            [y.saturating_sub(rows), (y + rows).min(height - 1)].map(|row| &squares[row * width..][..width]);
        for columns in 0..width {
            let both = vertical + (columns as f64 * across).powi(2);
            if both >= least {
                break;
            }
            *looks = looks.checked_sub(1)?;
            let (left, right, lesser) =
                (x.saturating_sub(columns), (x + columns).min(width - 1), |a: f64, b: f64| if a < b { a } else { b });
            least = lesser(least, both + lesser(lesser(above[left], above[right]), lesser(below[left], below[right])));
        }
    }
    Some(least)
}

/// Replaces each fᵢ of a line, whose values lie `stride` apart, by the least fⱼ + (size·(i − j))².
fn lower_envelope(line: &mut [f64], stride: usize, size: f64, parabolas: &mut [[f64; 3]]) {
    // For each parabola of the envelope: its place, its value there, and from where on it is the lowest.
    let (mut count, mut place) = (0, -size);
    for &value in line.iter().step_by(stride) {
        place += size;
        if value == f64::INFINITY {
            continue;
        }
        let mut start = f64::NEG_INFINITY;
        while let Some(&[other, of_other, other_start]) = parabolas[..count].last() {
            start = 0.5 * ((value - of_other) / (place - other) + (place + other));
            if start > other_start {
                break;
            }
            count -= 1;
        }
        (parabolas[count], count) = ([place, value, start], count + 1);
    }
    let (mut lowest, mut place) = (&parabolas[..count], -size);
    for value in line.iter_mut().step_by(stride).take_while(|_| count > 0) {
        place += size;
        while lowest.get(1).is_some_and(|next| next[2] < place) {
            lowest = &lowest[1..];
        }
        *value = lowest[0][1] + (place - lowest[0][0]).powi(2);
    }
}
