//! `-l`: starts each line of a rank's output with its rank.

use std::io::Write;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// A longer line goes out in parts, between which other ranks' lines may come.
const MAX_LINE: u64 = 64 * 1024;

/// Copies whole lines, so that ranks do not cut into each other's.
pub(super) async fn copy(
    from: impl AsyncRead + Unpin,
    label: String,
    mut to: impl Write,
) -> std::io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), label.clone().into_bytes());
    while (&mut from).take(MAX_LINE).read_until(b'\n', &mut line).await? > 0 {
        to.write_all(&line)?;
        to.flush()?;
        line = if line.ends_with(b"\n") { label.clone().into_bytes() } else { Vec::new() };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn each_line_gets_one_label_however_it_is_read() {
        let output =
            tokio_test::io::Builder::new().read(b"he").read(b"llo\nwor").read(b"ld\n\nend").build();
        let mut labelled = Vec::new();

        super::copy(output, "[3] ".into(), &mut labelled).await.unwrap();

        assert_eq!(labelled, b"[3] hello\n[3] world\n[3] \n[3] end");
    }
}
