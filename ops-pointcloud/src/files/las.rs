//! LAS and LAZ, from laser scanners.
//!
//! `las::Reader` allocates for whatever a file claims, and refuses small faults in fields that a cloud does not need. So this uses
//! the parts that it is made of.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use las::{PointDataBuilder, raw};
use laz::{DecompressionSelection, LasZipDecompressor, LazItemType, LazVlr};
use tensor_core::files::{Abridged, open};
use tensor_core::{Context, Error, ErrorKind, Result, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;

/// The bytes of points that are decoded at once.
const BLOCK: u64 = 1 << 18;
/// Real scans take a byte or more for each point, and a perfect grid about a fiftieth.
const MAX_POINTS_PER_BYTE: u64 = 1000;

type Reader = BufReader<File>;

pub(super) fn read(path: &Path) -> Result<Cloud> {
    let (file, size) = open(path)?;
    let mut reader = BufReader::new(file);
    // `laz` panics on some damaged data.
    let cloud = catch_unwind(AssertUnwindSafe(|| read_all(&mut reader, size)));
    let cloud = cloud.unwrap_or_else(|_| bail!(Format, "the compressed points are damaged"));
    cloud.context(format_args!("byte {}", reader.stream_position()?.min(size)))
}

fn damaged(error: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("the file is damaged or cut short: {}", Abridged(error)))
}

fn read_all(reader: &mut Reader, size: u64) -> Result<Cloud> {
    let header = raw::Header::read_from(&mut *reader).map_err(damaged)?;
    let layout = las::Builder::new(header.clone()).map_err(damaged)?;
    let count = match header.number_of_point_records {
        0 => header.large_file.map_or(0, |large| large.number_of_point_records),
        count => count.into(),
    };
    let (start, length) = (u64::from(header.offset_to_point_data), u64::from(header.point_data_record_length));
    ensure!(header.header_size as u64 <= start && start <= size, Format, "the points cannot start at byte {start}");
    let (mut cloud, format) = (Builder::default(), layout.point_format);
    cloud.has_byte_colours = true;
    let mut points = PointDataBuilder::new().with_format(format).with_transforms(layout.transforms).build();
    let mut decode = |fill: &mut dyn FnMut(&mut [u8]) -> std::io::Result<()>| {
        let step = BLOCK / length;
        for first in (0..count).step_by(step as usize) {
            fill(points.resize_for(step.min(count - first) as usize)).map_err(damaged)?;
            for ((x, y), z) in points.x().zip(points.y()).zip(points.z()) {
                cloud.push(&Columns::FIRST, |axis| Ok([x, y, z][axis]))?;
            }
            for colour in points.rgb().into_iter().flatten() {
                cloud.push_colour(<[u16; 3]>::from(colour).map(f64::from))?;
            }
        }
        Ok::<_, Error>(())
    };

    if !format.is_compressed {
        // Further records or waveforms may follow the points.
        let others = [header.evlr.map(|evlr| evlr.start_of_first_evlr), header.start_of_waveform_data_packet_record];
        let room = (others.into_iter().flatten().filter(|&other| other >= start).fold(size, u64::min) - start) / length;
        ensure!(count == room, Format, "the header claims {count} points, but the file has room for {room}");
        reader.seek(SeekFrom::Start(start))?;
        decode(&mut |bytes| reader.read_exact(bytes))?;
    } else if count > 0 {
        ensure!(
            count / MAX_POINTS_PER_BYTE <= size,
            Limit,
            "the header claims {count} points, past the limit for {size} bytes"
        );
        let (settings, is_chunked) = read_compression(reader, header.number_of_variable_length_records)?;
        ensure!(
            settings.items_size() == length,
            Format,
            "the points have {length} bytes, but {} are compressed",
            settings.items_size()
        );
        let end = is_chunked.then(|| check_chunks(reader, &settings, start..size, count)).transpose()?;
        reader.seek(SeekFrom::Start(start))?;
        let wanted = DecompressionSelection::base().decompress_z().decompress_rgb();
        let mut decompressor = LasZipDecompressor::selective(&mut *reader, settings, wanted).map_err(damaged)?;
        decode(&mut |bytes| decompressor.decompress_many(bytes))?;
        let reached = decompressor.get_mut().stream_position()?;
        ensure!(
            end.is_none_or(|end| end == reached),
            Format,
            "the compressed data does not hold the {count} points that the header claims"
        );
    }
    cloud.finish()
}

/// The settings of LAZ among the records after the header, and whether the points come in chunks.
fn read_compression(reader: &mut Reader, records: u32) -> Result<(LazVlr, bool)> {
    for _ in 0..records {
        let record = raw::Vlr::read_from(&mut *reader, false).map_err(damaged)?;
        if record.record_id == LazVlr::RECORD_ID && record.user_id.starts_with(LazVlr::USER_ID.as_bytes()) {
            return Ok((LazVlr::from_buffer(&record.data).map_err(damaged)?, record.data[0] > 1));
        }
    }
    bail!(Format, "the points are compressed, but no record says how")
}

/// Checks the sizes for which `laz` will allocate, and gives the end of the chunks, where their table starts.
fn check_chunks(reader: &mut Reader, settings: &LazVlr, data: std::ops::Range<u64>, count: u64) -> Result<u64> {
    let mut number = |place: u64, width: usize| {
        let mut bytes = [0; 8];
        reader.seek(SeekFrom::Start(place.min(data.end)))?;
        reader.read_exact(&mut bytes[..width]).map_err(damaged).map(|()| u64::from_le_bytes(bytes))
    };
    // A writer that cannot seek puts the table's place last.
    let table = match number(data.start, 8)? {
        table if table.cast_signed() > data.start as i64 => table,
        _ => number(data.end - 8, 8)?,
    };
    let chunks = number(table.saturating_add(4), 4)?;
    ensure!(data.contains(&table) && chunks <= table, Format, "the table of {chunks} chunks cannot be at byte {table}");

    // In LAS 1.4, a chunk has its first point, its count, the size of each layer, and the layers.
    let layers = settings.items().iter().map(|item| match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::RGB14 | LazItemType::WavePacket14 => 1,
        LazItemType::Byte14(bytes) => bytes.into(),
        _ => 0,
    });
    let (layers, mut place, mut left) = (layers.sum::<u64>(), data.start + 8, count);
    while layers > 0 && left > 0 {
        let sizes = place + settings.items_size() + 4;
        let (points, most) = (number(sizes - 4, 4)?, left.min(settings.chunk_size().into()));
        place = (0..layers).map(|layer| number(sizes + 4 * layer, 4)).sum::<Result<u64>>()? + sizes + 4 * layers;
        let is_whole = points == most || (settings.uses_variable_size_chunks() && points < most);
        ensure!(
            is_whole && place <= table,
            Format,
            "the compressed data does not hold the {count} points that the header claims"
        );
        left -= points;
    }
    Ok(table)
}
