"""Tests the CSV, Markdown and LaTeX output of tables."""

from deep_gcns_tf.sweeps import table_formats


def test_format_csv_escapes_formulas_and_writes_missing_values_as_empty_cells():
    table = [{"config": "=a,b", "layers": 7, "delta": -1.0, "x": None}, {"@class": True}]
    expected = "config,layers,delta,x,'@class\n\"'=a,b\",7,-1.00,,\n,,,,yes\n"
    assert table_formats.format_csv(table) == expected


def test_format_markdown_escapes_text_and_omits_empty_columns():
    text = table_formats.format_markdown([{"config": "a|*b*", "spread": None, "miou": 50.0}])
    assert text.splitlines() == ["| config | miou |", "| --- | --- |", r"| a\|\*b\* | 50.00 |"]


def test_format_latex_escapes_special_characters():
    table = [{"config": r"[a]_b & \input{c} 5%", "change": -1.0}]
    text = table_formats.format_latex(table, "$x^2$ --y")
    assert r"{[}a]\_b \& \textbackslash{}input\{c\} 5\% & $-$1.00 \\" in text
    assert r"\caption{\$x\textasciicircum{}2\$ -{}-y}" in text
