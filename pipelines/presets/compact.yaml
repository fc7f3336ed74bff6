# The compact preset: the VATr++ paper's whole chain, at a size that two cores finish overnight.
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

datasets: {}  # inkmill make, with fonts or a finished model

iam:  # each variant is a corpus named iam-<variant>
  root: null  # the folder with IAM's download; with none, a stand-in is drawn from the fonts
  variants: [wattp]
  keep_err: false  # whether to keep words that IAM marks as wrongly cut
  test_writers: []  # in place of the usual 161

font_set:  # inkmill font-set
  store: true  # or false, to draw it as pre-training needs it
  words: 2000
  test_words: 200

pretrain:  # inkmill pretrain
  steps: 3000

train:  # inkmill train
  data: iam-wattp  # or a name under real
  slots: true
  critic_steps: 4000
  steps: 10000
  lr: 0.0002
  discriminator_lr: 0.0004
  rehearsal: 1

trained:  # inkmill make, with that model; each entry writes data/synthetic/<name>
  vatr-words:
    count: 20000

evaluate:  # inkmill evaluate
  data: [iam-wattp]
  own_judges: true  # the font encoder and a recogniser of this run, so that nothing is downloaded
  judge_steps: 2000

htr:  # inkmill htr gain: what a synthetic dataset is worth on a corpus's test lines
  vatr:
    real: iam-wattp
    synthetic: vatr-words
    lines: [30, 300]
    steps: 2000
