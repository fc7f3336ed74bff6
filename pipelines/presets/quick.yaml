# The quick preset: datasets from fonts and from the starter generator, and the stages for your own manuscripts.
# A section takes the options of its command, with "_" for "-". `inkmill COMMAND --help` lists them,
# with their defaults.

scheduler: null  # a Dask scheduler's address, for the imports, the font set and the datasets

common:  # for every stage, unless its own section says otherwise
  seed: 0
  language: en
  fonts: [default]  # add font files or folders of them

# To use your own manuscript, replace a {} with entries like the one below it.

real: {}  # inkmill import; each entry writes data/real/<name>
#  psalter:
#    format: page
#    source: corpora/psalter
#    test: 0.2
#    split_by: page

adapt: {}  # inkmill adapt, on the corpus of that name; each entry writes data/adapted/<name>
#  psalter:
#    minutes: 15

imitations: {}  # inkmill make, in the hands of a corpus; each entry writes data/synthetic/<name>
#  spliced:
#    styles: psalter
#    generator: splice
#    unit: line

htr: {}  # inkmill htr gain: what a synthetic dataset is worth on a corpus's test lines
#  splicing:
#    real: psalter
#    synthetic: spliced
#    lines: [100]

datasets:  # inkmill make; each entry writes data/synthetic/<name>
  font-words: {}
  font-lines:
    unit: line
  starter-words:
    generator: vatr
    count: 2000
  starter-lines:
    generator: vatr
    unit: line
    count: 200
  coptic:
    charset: sahidic
    fonts: [unifont]
    spaces: false
    unit: line
    line_length: 24
    look: [manuscript]
    count: 5000
