//! Makes an image fit for any of the services. The bytes are untrusted, so their size is checked before decoding.

use std::io::Cursor;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::gif::GifDecoder;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::webp::WebPDecoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use memchr::memmem;

use crate::common::image::Image;
use crate::common::state::lock;
use crate::common::text::clip;

/// Most Claude models scale a longer edge down to this. Anthropic refuses over 2,000 in a request with many images.
const MAX_EDGE: u32 = 1568;
/// In base64 this stays under Anthropic's 5 MB an image, the lowest of the services' limits.
const MAX_SENT_BYTES: usize = 3 << 20;
/// These two stop a decompression bomb: a small file that unpacks to gigabytes.
const MAX_MEGAPIXELS: u64 = 64;
const MAX_DECODED_BYTES: u64 = 256 << 20;

/// Reads run side by side, and would otherwise each hold a decoded image.
static DECODING: Mutex<()> = Mutex::new(());

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("it is not a PNG, JPEG, GIF or WebP image")]
    Format,
    #[error("the image is damaged: {0}")]
    Damaged(String),
    #[error(
        "the image is too large: the limit is {MAX_MEGAPIXELS} megapixels, and {} MiB once decoded; scale or crop it first",
        MAX_DECODED_BYTES >> 20
    )]
    TooLarge,
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        match error {
            image::ImageError::Limits(_) => Self::TooLarge,
            error => Self::Damaged(clip(error.to_string().trim(), 200)),
        }
    }
}

/// The format that the first bytes announce, if models take it.
pub fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled)
}

pub fn has_image_name(path: &str) -> bool {
    ImageFormat::from_path(path).is_ok_and(|format| format.reading_enabled())
}

/// The image as it is to be sent, and a few words on what it is and how it was changed. One that fits keeps its bytes.
pub fn fit(bytes: &[u8]) -> Result<(Image, String), ImageError> {
    let format = format_of(bytes).ok_or(ImageError::Format)?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let _one_at_a_time = lock(&DECODING);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_MEGAPIXELS * 1_000_000 || decoder.total_bytes() > MAX_DECODED_BYTES {
        return Err(ImageError::TooLarge);
    }
    if width == 0 || height == 0 || format == ImageFormat::Jpeg && is_cut_jpeg(bytes) {
        return Err(ImageError::Damaged("it is incomplete".into()));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    // Even one that fits is decoded, since a service refuses the whole request over an image that is cut short.
    let mut pixels = DynamicImage::from_decoder(decoder)?;
    let edge = width.max(height);
    let is_animated = is_animated(bytes, format)?;
    if edge > 2 * MAX_EDGE {
        // Averaging needs no large buffer, and at this ratio is as good as a filter.
        pixels = pixels.thumbnail(MAX_EDGE, MAX_EDGE);
    } else if edge > MAX_EDGE {
        pixels = pixels.resize(MAX_EDGE, MAX_EDGE, FilterType::Triangle);
    }
    pixels.apply_orientation(orientation);

    let mut about = format!("{} image, {width}x{height}", format!("{format:?}").to_uppercase());
    if (pixels.width(), pixels.height()) != (width, height) {
        about += &format!(", shown at {}x{}", pixels.width(), pixels.height());
    }
    if is_animated {
        about += ", first frame only";
    }
    // OpenAI takes no animation, and models do not read the tag that turns a photo upright.
    let fits = edge <= MAX_EDGE && bytes.len() <= MAX_SENT_BYTES;
    let is_kept = fits && !is_animated && orientation == Orientation::NoTransforms;
    let (format, file) = if is_kept { (format, bytes.to_vec()) } else { encode(&pixels, format)? };
    let media_type = format.to_mime_type().to_owned();
    let data = BASE64_STANDARD.encode(file).into();
    Ok((Image { media_type, width: pixels.width(), height: pixels.height(), data }, about))
}

/// The bytes decide the format. Services refuse an image whose stated type is wrong, as a sender's may be.
pub fn fit_base64(data: &str) -> Result<(Image, String), ImageError> {
    // Some encoders break their lines.
    let bytes = BASE64_STANDARD.decode(data.split_ascii_whitespace().collect::<String>());
    fit(&bytes.map_err(|_| ImageError::Damaged("its data is not base64".into()))?)
}

/// Whether no end marker follows the first scan. The decoder would fill in the missing part without a word.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    memmem::find(bytes, b"\xff\xda").is_none_or(|scan| memmem::find(&bytes[scan..], b"\xff\xd9").is_none())
}

fn is_animated(bytes: &[u8], format: ImageFormat) -> Result<bool, ImageError> {
    Ok(match format {
        ImageFormat::Gif => {
            let mut decoder = GifDecoder::new(Cursor::new(bytes))?;
            // A later frame may claim any size.
            decoder.set_limits(Limits::default())?;
            decoder.into_frames().nth(1).is_some()
        }
        ImageFormat::WebP => WebPDecoder::new(Cursor::new(bytes))?.has_animation(),
        _ => false,
    })
}

/// PNG keeps a screenshot's text sharp. JPEG is for photos, and for what is too large as a PNG.
fn encode(pixels: &DynamicImage, original: ImageFormat) -> Result<(ImageFormat, Vec<u8>), ImageError> {
    let mut file = Vec::new();
    if original != ImageFormat::Jpeg {
        pixels.write_to(Cursor::new(&mut file), ImageFormat::Png)?;
        if file.len() <= MAX_SENT_BYTES {
            return Ok((ImageFormat::Png, file));
        }
    }
    let opaque = pixels.to_rgb8();
    for quality in [85, 60, 30] {
        file.clear();
        JpegEncoder::new_with_quality(&mut file, quality).encode_image(&opaque)?;
        if file.len() <= MAX_SENT_BYTES {
            return Ok((ImageFormat::Jpeg, file));
        }
    }
    Err(ImageError::TooLarge)
}
