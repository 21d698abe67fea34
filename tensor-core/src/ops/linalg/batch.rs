//! Running nalgebra on each matrix of a batch.

use nalgebra::DMatrix;

use crate::cpu::parallel;
use crate::cpu::walk::Walk;
use crate::memory::{Buffer, Reservation};
use crate::{Context, DType, Result, Shape, Tensor, bail, ensure};

pub(super) type Matrix = DMatrix<f64>;

/// The leading axes, and the rows and columns of the matrices.
pub(super) fn matrices(x: &Tensor) -> Result<(Shape, [usize; 2])> {
    x.device().ensure_cpu()?;
    ensure!(x.dtype().is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {}", x.dtype());
    let Some((batch, &sides)) = x.shape().split_last_chunk() else {
        bail!(Shape, "the last two axes must be a matrix, got the shape {}", x.shape())
    };
    Ok((batch.into(), sides))
}

/// The leading axes, and the side of the matrices.
pub(super) fn square_matrices(x: &Tensor) -> Result<(Shape, usize)> {
    let is_square = x.shape().last_chunk().is_some_and(|[rows, columns]| rows == columns);
    ensure!(is_square, Shape, "the last two axes must be a square matrix, got the shape {}", x.shape());
    matrices(x).map(|(batch, [side, _])| (batch, side))
}

/// Calls `work` on the inputs' matrices at each place of `batch`, unless they hold a value that is not finite,
/// which gives NaN. Each of its results fills one of `result_sides`.
pub(super) fn for_each_matrix<const N: usize, const R: usize>(
    inputs: [&Tensor; N],
    batch: &Shape,
    result_sides: [&[usize]; R],
    work: &(dyn Fn([Matrix; N]) -> Result<[Matrix; R]> + Sync),
) -> Result<[Tensor; R]> {
    let with_batch = |sides: &[usize]| batch.iter().chain(sides).copied().collect::<Shape>();
    let (mut sources, mut sides) = (Vec::new(), [[0; 2]; N]);
    for (input, sides) in inputs.iter().zip(&mut sides) {
        *sides = matrices(input)?.1;
        // nalgebra keeps the columns together.
        sources.push(input.to_dtype(DType::F64)?.expand(with_batch(sides))?.transpose(-1, -2)?);
    }
    let walks: Vec<Walk> = sources.iter().map(|source| Walk::of(source.layout())).collect();
    let (count, lens) = (batch.element_count()?, result_sides.map(|sides| sides.iter().product::<usize>()));
    let total: usize = lens.iter().sum();
    let mut all = Buffer::<f64>::dirty(with_batch(&[total]).element_count()?)?;
    // nalgebra allocates for itself: the inputs, and up to four more of their size.
    let elements = sides.iter().map(|[rows, columns]| rows * columns).sum::<usize>();
    let (make_scratch, per_job) =
        (|| Reservation::new(5 * size_of::<f64>() * elements), 512usize.div_ceil(elements.max(1)));
    parallel::try_for_each_with(
        all.chunks_mut(per_job * total.max(1)).enumerate(),
        make_scratch,
        |_, (job, chunk)| {
            for (mut out, index) in chunk.chunks_mut(total).zip(job * per_job..) {
                let mut matrices = sides.map(|[rows, columns]| Matrix::zeros(rows, columns));
                for ((matrix, source), walk) in matrices.iter_mut().zip(&sources).zip(&walks) {
                    walk.copy(source.storage()?, 0, index * matrix.len(), matrix.as_mut_slice());
                }
                if !matrices.iter().flatten().all(|value| value.is_finite()) {
                    out.fill(f64::NAN);
                    continue;
                }
                for result in work(matrices).context(format_args!("matrix {index}"))? {
                    out.split_off_mut(..result.len())
                        .unwrap_or_default()
                        .copy_from_slice(result.transpose().as_slice());
                }
            }
            Ok(())
        },
    )?;
    let (parts, dtype) = (Tensor::from_buffer(all, [count, total])?.split(1, &lens)?, inputs[0].dtype().widened());
    let finish = |(part, sides): (&Tensor, &[usize])| part.to_dtype(dtype)?.contiguous()?.reshape(with_batch(sides));
    let results: Vec<Tensor> = parts.iter().zip(result_sides).map(finish).collect::<Result<_>>()?;
    Ok(results.try_into().expect("there is a part for each result"))
}
