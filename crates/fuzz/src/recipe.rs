//! A short input that stands for a large container with valid checksums.
//!
//! Mutating a file itself would only ever reach the checksums. A recipe is the header's JSON and a zero
//! byte, then steps: `SECTION` and eight bytes start a section, and any other byte counts the literal
//! bytes that follow it, after which three bytes count zeros to append.

use hushloop_protocol::{Kind, SectionName, Writer};
use serde_json::Value;

const SECTION: u8 = 255;
const MOST_ZEROS: usize = (1 << 24) - 1;
/// Shorter runs of zeros stay literal.
const LEAST_ZEROS: usize = 24;

pub struct Recipe {
    pub header: Value,
    pub sections: Vec<(SectionName, Vec<u8>)>,
}

impl Recipe {
    pub fn encode(&self) -> Vec<u8> {
        let mut input = [self.header.to_string().as_bytes(), &[0]].concat();
        for (name, content) in &self.sections {
            input.push(SECTION);
            input.extend(name);
            let mut rest = &content[..];
            while !rest.is_empty() {
                let most = rest.len().min(usize::from(SECTION) - 1);
                let literal = (0..most).find(|&at| rest[at..].starts_with(&[0; LEAST_ZEROS])).unwrap_or(most);
                let zeros = rest[literal..].iter().take(MOST_ZEROS).take_while(|&&byte| byte == 0).count();
                input.push(literal as u8);
                input.extend([&rest[..literal], &zeros.to_le_bytes()[..3]].concat());
                rest = &rest[literal + zeros..];
            }
        }
        input
    }

    /// `None` if the input is no recipe, or appends more than `zeros_left`.
    pub fn decode(input: &[u8], mut zeros_left: usize) -> Option<Self> {
        let end = input.iter().position(|&byte| byte == 0)?;
        let (header, mut rest) = (serde_json::from_slice(&input[..end]).ok()?, &input[end + 1..]);
        let mut sections: Vec<(SectionName, Vec<u8>)> = Vec::new();
        while let Some(&step) = rest.split_off_first() {
            if step == SECTION {
                sections.push((rest.split_off(..8)?.try_into().ok()?, Vec::new()));
                continue;
            }
            let content = &mut sections.last_mut()?.1;
            content.extend(rest.split_off(..step.into())?);
            let zeros = rest.split_off(..3)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
            zeros_left = zeros_left.checked_sub(zeros)?;
            content.append(&mut vec![0; zeros]);
        }
        Some(Self { header, sections })
    }

    pub fn file(&self, kind: Kind) -> Vec<u8> {
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file, kind, &self.header).unwrap();
        for (name, content) in &self.sections {
            writer.section(*name, |section| section.write_all(content)).unwrap();
        }
        writer.finish().unwrap();
        file
    }
}
