//! What a file holds.

use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Result, Tensor, bail, ensure, located};

/// Points, with the faces, normals and colours that came with them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cloud {
    /// `[N, 3]`. Readers give `f64`, in which survey coordinates keep their precision.
    pub points: Tensor,
    /// Triangles, `i64` `[F, 3]`, as rows of `points`. Readers cut polygons into those.
    pub faces: Option<Tensor>,
    /// `[N, 3]`. Readers give `f64`.
    pub normals: Option<Tensor>,
    /// Red, green and blue, `u8` `[N, 3]`.
    pub colours: Option<Tensor>,
}

#[located]
impl Cloud {
    /// A cloud of nothing but `points`, which are `[N, 3]`.
    pub fn new(points: Tensor) -> Self {
        Self { points, faces: None, normals: None, colours: None }
    }

    /// Removes each point with a NaN or infinite coordinate, with its normal, its colour and the faces that use it.
    /// Returns how many points went.
    pub fn drop_non_finite(&mut self) -> Result<usize> {
        let (cloud, dropped) = self.finite_part().context("drop_non_finite")?;
        *self = cloud;
        Ok(dropped)
    }

    /// The middle of the box around the finite points, or the origin if there are none.
    pub fn centre(&self) -> Result<[f64; 3]> {
        let points = self.wide_points().context("centre")?;
        let finite = points.as_slice::<f64>()?.as_chunks().0.iter().filter(|point| is_finite(point));
        let corners = finite.map(|&point| (point, point)).reduce(|(low, high), (point, _)| {
            (AXES.map(|axis| low[axis].min(point[axis])), AXES.map(|axis| high[axis].max(point[axis])))
        });
        Ok(corners.map_or([0.0; 3], |(low, high)| AXES.map(|axis| low[axis].midpoint(high[axis]))))
    }

    /// The points minus `origin`, subtracted in `f64` and only then converted to `dtype`.
    ///
    /// Plain `f32` moves survey coordinates by decimetres. Give the [`centre`](Self::centre) here, and the same one for
    /// all clouds that are to be compared.
    pub fn points_relative_to(&self, origin: [f64; 3], dtype: DType) -> Result<Tensor> {
        let moved = || (self.wide_points()? - Tensor::from_slice(&origin, [3])?)?.to_dtype(dtype);
        moved().context("points_relative_to")
    }

    /// This cloud with contiguous parts, if they fit together.
    pub(super) fn checked(&self) -> Result<Self> {
        let points = part("points", &self.points, None, FLOATS)?;
        let count = points.shape()[0];
        let optional = |name, tensor: &Option<Tensor>, rows, dtypes| {
            tensor.as_ref().map(|tensor| part(name, tensor, rows, dtypes)).transpose()
        };
        let faces = optional("faces", &self.faces, None, &[DType::I64][..])?;
        if let Some(faces) = &faces
            && let Some(index) = faces.as_slice::<i64>()?.iter().find(|index| !(0..count as i64).contains(index))
        {
            bail!(Index, "a face uses point {index}, but there are {count} points");
        }
        let normals = optional("normals", &self.normals, Some(count), FLOATS)?;
        let colours = optional("colours", &self.colours, Some(count), &[DType::U8])?;
        Ok(Self { points, faces, normals, colours })
    }

    /// What the cloud has for each point, with the usual names of the three columns.
    pub(super) fn attributes(&self) -> impl Iterator<Item = (&Tensor, [&'static str; 3])> {
        let normals = self.normals.iter().map(|normals| (normals, ["nx", "ny", "nz"]));
        let colours = self.colours.iter().map(|colours| (colours, ["red", "green", "blue"]));
        [(&self.points, ["x", "y", "z"])].into_iter().chain(normals).chain(colours)
    }

    fn wide_points(&self) -> Result<Tensor> {
        part("points", &self.points, None, FLOATS)?.to_dtype(DType::F64)
    }

    fn finite_part(&self) -> Result<(Self, usize)> {
        const GONE: i64 = -1;
        let (cloud, wide) = (self.checked()?, self.wide_points()?);
        let points = wide.as_slice::<f64>()?.as_chunks().0;
        let dropped = points.iter().filter(|point| !is_finite(point)).count();
        if dropped == 0 {
            return Ok((cloud, 0));
        }
        let kept = Tensor::from_fn([points.len()], |row| is_finite(&points[row]))?.true_indices()?;
        let mut new_rows = Buffer::filled(points.len(), GONE)?;
        for (new, &old) in (0..).zip(kept.as_slice::<i64>()?) {
            new_rows[old as usize] = new;
        }
        let renumber = |mut faces: Tensor| {
            let corners = faces.as_slice_mut::<i64>()?;
            corners.iter_mut().for_each(|corner| *corner = new_rows[*corner as usize]);
            let triangles = corners.as_chunks::<3>().0;
            let whole = Tensor::from_fn([triangles.len()], |face| !triangles[face].contains(&GONE))?;
            faces.index_select(0, &whole.true_indices()?)
        };
        let select = |rows: Tensor| rows.index_select(0, &kept);
        let finite = Self {
            points: select(cloud.points)?,
            faces: cloud.faces.map(renumber).transpose()?,
            normals: cloud.normals.map(select).transpose()?,
            colours: cloud.colours.map(select).transpose()?,
        };
        Ok((finite, dropped))
    }
}

const AXES: [usize; 3] = [0, 1, 2];
const FLOATS: &[DType] = &[DType::F32, DType::F64];

fn is_finite(point: &[f64; 3]) -> bool {
    point.iter().all(|coordinate| coordinate.is_finite())
}

/// A contiguous `[rows, 3]` tensor of one of `dtypes`.
fn part(name: &str, tensor: &Tensor, rows: Option<usize>, dtypes: &[DType]) -> Result<Tensor> {
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    ensure!(matches!(shape[..], [_, 3]), Shape, "the {name} must have the shape [N, 3], got {shape}");
    if let Some(rows) = rows {
        ensure!(shape[0] == rows, Shape, "{rows} points need as many {name}, got {}", shape[0]);
    }
    if !dtypes.contains(&dtype) {
        let wanted: Vec<_> = dtypes.iter().map(DType::to_string).collect();
        bail!(DType, "the {name} must be {}, got {dtype}", wanted.join(" or "));
    }
    tensor.contiguous()
}
