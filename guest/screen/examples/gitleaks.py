"""Writes the examples with which gitleaks tests its rules, for `survey` to read.

Usage: gitleaks.py CHECKOUT FOLDER, with `go` on PATH. Each example becomes the file
FOLDER/secret/RULE/N, or FOLDER/harmless/RULE/N if the rule must not match it.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# These stand in for the parts of gitleaks that check examples, draw them and describe a rule.
# Nothing is then downloaded, and the examples are the same each time.
VALIDATE = """package utils
import ("fmt"; "os"; "path/filepath"; "sort"; "github.com/zricethezav/gitleaks/v8/config")
func save(kind string, rule string, texts []string) {
    folder := filepath.Join(os.Args[1], kind, rule)
    sort.Strings(texts)
    for n, text := range texts {
        if err := os.MkdirAll(folder, 0o755); err != nil { panic(err) }
        if err := os.WriteFile(filepath.Join(folder, fmt.Sprint(n)), []byte(text), 0o644); err != nil { panic(err) }
    }
}
func Validate(rule config.Rule, secret []string, harmless []string) *config.Rule {
    save("secret", rule.RuleID, secret)
    save("harmless", rule.RuleID, harmless)
    return &rule
}
func ValidateWithPaths(rule config.Rule, _, _ map[string]string) *config.Rule { return &rule }
"""
SECRETS = """package secrets
import ("math/rand"; "regexp/syntax")
var random = rand.New(rand.NewSource(1))
func NewSecret(regex string) string {
    parsed, err := syntax.Parse(regex, syntax.Perl)
    if err != nil { panic(err) }
    return draw(parsed)
}
func draw(part *syntax.Regexp) (text string) {
    switch part.Op {
    case syntax.OpLiteral: text = string(part.Rune)
    case syntax.OpAnyChar, syntax.OpAnyCharNotNL: text = "."
    case syntax.OpCharClass:
        var all []rune
        for i := 0; i < len(part.Rune); i += 2 {
            for c := max(part.Rune[i], ' '); c <= min(part.Rune[i+1], '~'); c++ { all = append(all, c) }
        }
        text = string(all[random.Intn(len(all))])
    case syntax.OpAlternate: text = draw(part.Sub[random.Intn(len(part.Sub))])
    case syntax.OpRepeat:
        for range part.Min + random.Intn(max(part.Max-part.Min, 0)+1) { text += draw(part.Sub[0]) }
    default:
        for _, sub := range part.Sub { text += draw(sub) }
    }
    return
}
"""
CONFIG = """package config
import ("regexp"; "strings")
const (AllowlistMatchOr = iota; AllowlistMatchAnd)
type Allowlist struct { Description, RegexTarget, MatchCondition any; StopWords []string; Paths, Regexes []*regexp.Regexp }
func (list *Allowlist) ContainsStopWord(text string) (bool, string) {
    for _, word := range list.StopWords {
        if strings.Contains(strings.ToLower(text), word) { return true, word }
    }
    return false, ""
}
type Rule struct { RuleID string; Description, Entropy, SecretGroup, Path, Tags, Keywords any; Regex *regexp.Regexp; Allowlists []*Allowlist }
"""
MODULE = "module github.com/zricethezav/gitleaks/v8\ngo 1.24\n"
MAIN = """package main
import "github.com/zricethezav/gitleaks/v8/cmd/generate/config/rules"
func main() { %s }
"""


def main(checkout: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(checkout, Path(scratch, "gitleaks")))
        generate = copy / "cmd/generate"
        shutil.rmtree(copy / "config")
        (copy / "config").mkdir()
        (copy / "config/config.go").write_text(CONFIG)
        (copy / "go.mod").write_text(MODULE)
        (generate / "config/utils/validate.go").write_text(VALIDATE)
        (generate / "secrets/regen.go").write_text(SECRETS)
        listing = generate / "config/main.go"
        rules = re.findall(r"^\s*(rules\.\w+\(\)),", listing.read_text(), re.MULTILINE)
        listing.write_text(MAIN % "; ".join(rules))
        run = ["go", "run", "./cmd/generate/config", str(Path(folder).absolute())]
        subprocess.run(run, cwd=copy, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
