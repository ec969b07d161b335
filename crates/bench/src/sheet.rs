//! Figures in columns.

/// A line of heads and then the rows. The first column is set to the left, and all others to the right.
pub(crate) fn sheet<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let lines: Vec<[String; N]> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let cell = |(column, cell): (usize, &String)| match (column, width(column)) {
        (0, width) => format!("{cell:<width$}"),
        (_, width) => format!("  {cell:>width$}"),
    };
    lines
        .iter()
        .map(|line| line.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n")
        .collect()
}

pub(crate) fn or_dash(cell: Option<impl Into<String>>) -> String {
    cell.map_or("-".into(), Into::into)
}
