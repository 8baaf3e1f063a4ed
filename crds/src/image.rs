//! References to container images, such as `registry.example:5000/berth-agent:1.2` or `…/berth-agent@sha256:…`.

use crate::names::clip;

const LONGEST: usize = 512;

pub fn parse(text: &str) -> Result<String, String> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@[]".contains(&byte);
    let (name, version) = split(text);
    let is_whole = !name.is_empty() && !version.is_empty() && !text.contains("//");
    if is_whole && text.len() <= LONGEST && text.bytes().all(fits) {
        Ok(text.into())
    } else {
        Err(format!("{:?} is not an image; write it as REGISTRY/NAME:TAG", clip(text, 80)))
    }
}

/// The two parts that give the reference again if they are joined with a colon, as the charts do.
pub fn split(image: &str) -> (&str, &str) {
    image.rsplit_once(':').filter(|(_, version)| !version.contains('/')).unwrap_or((image, "latest"))
}

/// The reference without its tag and its digest.
pub fn repository(image: &str) -> &str {
    split(image.split_once('@').map_or(image, |(named, _)| named)).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_no_tag_and_a_digest_is_no_part_of_the_repository() {
        let cases = [
            ("r.example/a:1", ("r.example/a", "1"), "r.example/a"),
            ("r.example:5000/a", ("r.example:5000/a", "latest"), "r.example:5000/a"),
            ("r.example/a@sha256:ab", ("r.example/a@sha256", "ab"), "r.example/a"),
            ("r.example:5000/a:1@sha256:ab", ("r.example:5000/a:1@sha256", "ab"), "r.example:5000/a"),
        ];
        for (image, parts, expected) in cases {
            assert_eq!((parse(image).is_ok(), split(image), repository(image)), (true, parts, expected));
        }
        assert_eq!(["", "a:", "a b", "a\n", "https://r.example/a"].map(|text| parse(text).is_ok()), [false; 5]);
    }
}
