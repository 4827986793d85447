"""The model file format: each stored part's stable name, where its class lives, and its fields.

A field is `name`, or `name=attribute` where the class calls it otherwise. So a class may move, or
rename an attribute, without changing the format. A field that ends in `?` is absent before `fit`.
Any change to names or fields takes a new FORMAT_VERSION, an upgrade and new fixtures.
"""

SCHEMA: dict[str, tuple[str, str]] = {
    # Estimators
    "MultiViewClassifier": (
        "_views.classifier.MultiViewClassifier",
        "views head fusion screen alpha screen_confidence_level random_state believe encoder "
        "core=_predictor? classes_? view_names_? n_features_in_? feature_names_in_?",
    ),
    "ModelReference": (
        "_reference.estimator.ModelReference",
        "main method logits classes cutoff consult prediction confidence "
        "core=_predictor? classes_?",
    ),
    "Gate": ("_gate.gate.Gate", "max_error confidence_level threshold_? certificate_?"),
    "EvidenceFilter": (
        "_views.evidence_filter.EvidenceFilter",
        "alpha control confidence_level names=_names? n_classes=_n_classes? clean=_calibration? "
        "screen=_screen? thresholds_?",
    ),
    "EvidentialHead": (
        "torch._head.EvidentialHead",
        "hidden loss epochs batch_size learning_rate weight_decay annealing_epochs "
        "conflict_weight device",
    ),
    # The gate
    "Core": (
        "_gate.predictor.Predictor",
        "scorer fitted_rows gate certificate source training held_out",
    ),
    "TrainingRows": ("_gate.predictor.TrainingRows", "table truth texts text_marks=text_digests"),
    "FittedRows": (
        "_core.fitted_rows.FittedRows",
        "marks=digests twin_rate total groups times order_is_time",
    ),
    "FittedGroups": ("_core.fitted_rows.FittedGroups", "marks=digests"),
    "FittedTimes": ("_core.fitted_rows.FittedTimes", "starts ends classes has_ties"),
    "Certification": (
        "_gate.judge.CertifiedGate",
        "target=spec level_share unit truth rows=cells loss_limits=gap_limits rules drift reading "
        "has_shortlist outdated segments key_columns",
    ),
    "KeyColumns": ("_gate.key_columns.KeyColumns", "sets stand_ins"),
    "Segments": ("_gate.segments.Segments", "column names rules pooled of_rows spent"),
    "Target": (
        "_gate.spec.GateSpec",
        "max_error level=confidence_level by_class max_miss min_confidence coverage tolerate "
        "max_referred earned uses_clearances",
    ),
    "Rule": (
        "_gate.rules.Rule",
        "pattern thresholds limits shortlist_cut floor floor_confidence advice spared "
        "by_segment growth",
    ),
    "Certificate": (
        "_gate.certificate.Certificate",
        "rows accepted errors bound level threshold by_true_class advice by_class max_miss "
        "min_confidence floor_share coverage tolerate unit patterns note id max_referred "
        "segments log_rows",
    ),
    "DriftCheck": ("_gate.drift.DriftCheck", "names edges below rows least_gap memory"),
    # State in production
    "Monitor": ("_stream.state.SavedMonitor", "model lately=window outcomes fleet"),
    "Lately": ("_stream.deployment.RecentWindow", "quarantine watched predicted"),
    "Decider": (
        "_stream.entries.ModelVersion",
        "name first classes columns certificate adaptive texts class_list",
    ),
    "Options": (
        "_stream.options.StreamOptions",
        "audit adapt max_error refit_every refer_if_refuted keep_readings max_waiting seed device "
        "show default_audit agree",
    ),
    "Memory": (
        "_stream.progress.Progress",
        "decider=version changes outcomes decided_again labels waiting refuted keeps_readings "
        "policy refit_tried_at learnt_up_to last_refit refers_if_refuted last_counted "
        "groups_chosen_up_to held held_again review id_column blanks",
    ),
    "AdaptiveGate": (
        "_stream.adaptive_gate.AdaptiveGate",
        "policy=_policy rows=_rows held_rows=_held_rows remembered=_remembered "
        "forgotten_up_to=_forgotten_up_to",
    ),
    "AdaptivePolicy": (
        "_stream.adaptive.AdaptivePolicy",
        "balance steering model has_news recent threshold rows unheard",
    ),
    "Balance": (
        "_stream.adaptive.Balance",
        "max_error audit level max_waiting secret accepted closed_rows charges waiting "
        "waiting_charges estimated_errors last_limit known_right",
    ),
    "Steering": ("_stream.steering.Steering", "labelled since"),
    "RiskModel": ("_stream.steering.RiskModel", "knots line keys offsets"),
    "Watch": (
        "_stream.quarantine.Quarantine",
        "recent numbers run run_start quarantined sides rows_seen rows_counted events open_events",
    ),
    "Event": (
        "_stream.quarantine.Event",
        "view column looks first_row last_row quarantined_from device",
    ),
    "Audit": ("_stream.audit.Audit", "max_error confidence_level state=_state?"),
    "AuditState": (
        "_stream.audit.AuditState",
        "labels errors log_wealth excess excess_since alarm",
    ),
    # Reviews
    "Review": (
        "_review.review.Review",
        "said=_said votes=_votes typed=_typed rounds=_rounds classes=_classes columns=_columns",
    ),
    "Rounds": ("_review.rounds.Rounds", "standing=progress strata=lot outcome truth round chance"),
    "Standing": (
        "_review.progress.ReviewProgress",
        "terms rows stakes later_labels waiting labelled given_up most_wrong wrong right "
        "asked_again tallies",
    ),
    "Tally": ("_review.progress.Tally", "promise segment unseen most_faults is_met"),
    "Terms": (
        "_review.terms.Terms",
        "max_error min_accuracy level secret agree max_miss by_segment",
    ),
    "Lot": ("_review.lot.Lot", "strata classes said segments segment"),
    "Strata": ("_review.strata.Strata", "of_rows position rank places n_keys prior_shift"),
    # Views
    "ViewScorer": ("_views.scorer.ViewScorer", "layout used model classes derived"),
    "Layout": (
        "_data.view_layout.ViewLayout",
        "names widths columns positions table_width categories signals written left_out",
    ),
    "Categories": ("_data.categories.Categories", "levels"),
    "EmptyColumn": ("_data.categories.EmptyColumn", "levels"),
    "ViewRows": ("_data.view_layout.ViewRows", "matrices texts is_encoded"),
    "Written": ("_data.encoders.written.TextColumn", "name kind view position is_named"),
    "Derived": ("_views.encoding.Derived", "name encoder texts signal channel"),
    "SignalEncoder": (
        "_data.encoders.signals.SignalEncoder",
        "samples centre scale dilations kernels levels most_gaps",
    ),
    "TextEncoder": ("_data.encoders.text.TextEncoder", "way features rarity pattern"),
    "SentenceEncoder": ("_data.encoders.sentences.SentenceEncoder", "name digest probe"),
    "ImageEncoder": ("_data.encoders.images.ImageEncoder", "name digest probe"),
    "CodeEncoder": ("_data.encoders.codes.CodeEncoder", "column values effects"),
    "DateEncoder": (
        "_data.encoders.dates.DateEncoder",
        "columns order is_duration kept features zones has_zone",
    ),
    "ViewReading": ("_views.scorer.ViewReading", "evidence watched"),
    "Reading": (
        "_views.screens.evidence.Evidence",
        "present absurd support farthest severity discord",
    ),
    "ViewModel": (
        "_views.model.ViewModel",
        "cleaners heads screen trees=joint columns usual_seen believed linear",
    ),
    "Cleaner": ("_views.cleaning.Cleaner", "keep_sparse limit subspace levels is_whole"),
    "Subspace": ("_views.subspace.Subspace", "factors centre directions variances noise"),
    "ColumnModel": (
        "_views.column_model.ColumnModel",
        "whole view_of numeric scores centre loadings noise error_scale limits usual_error "
        "resting coarse examples blocks",
    ),
    "Blocks": ("_views.blocks.Blocks", "members contrasts usual limits"),
    "NormalScores": ("_views.column_model.NormalScores", "quantiles unit"),
    "Calibration": (
        "_views.probability_scaling.ProbabilityScaling",
        "log_prior n_views log_gain gain_slope bias",
    ),
    # Heads
    "SharpenedHeads": ("_views.heads.kinds.SharpenedHeads", "members sharpness prior"),
    "KernelHead": ("_views.heads.kernel.KernelHead", "basis coefficients columns"),
    "KernelBasis": ("_views.heads.kernel.KernelBasis", "scaling width landmarks"),
    "Scaling": ("_views.heads.scaling.Scaling", "root unit_length centre factors damped"),
    "JointKernel": ("_views.heads.joint_kernel.JointKernel", "space head sharpness prior weights"),
    "JointSpace": ("_views.heads.joint_kernel.JointSpace", "columns scalings widths"),
    "JointTrees": ("_views.heads.trees.JointTrees", "text columns weights"),
    "JointLinear": ("_views.heads.linear.JointLinear", "coefficients offsets intercept weights"),
    "PrecomputedHeads": ("_views.heads.precomputed.PrecomputedHeads", "columns"),
    "EvidentialHeads": ("_views.heads.evidential_layers.EvidentialHeads", "members"),
    "EvidentialLayers": (
        "_views.heads.evidential_layers.EvidentialLayers",
        "lowest span weights biases",
    ),
    # Screens
    "NoScreen": ("_views.screens.kinds.NoScreen", "rule=fusion calibration=scaling"),
    "UncertaintyScreen": (
        "_views.screens.kinds.UncertaintyScreen",
        "rule=fusion calibration=scaling alpha clean",
    ),
    "AutoScreen": ("_views.screens.kinds.AutoScreen", "features discount clean"),
    "ViewCalibration": ("_views.screens.conformal.ViewCalibration", "scores thresholds"),
    "FeatureScreen": ("_views.screens.features.FeatureScreen", "geometries normal partners usual"),
    "ViewGeometry": ("_views.screens.plausibility.ViewGeometry", "subspace whitening class_means"),
    "NormalRange": ("_views.screens.plausibility.NormalRange", "centre above below"),
    "Partners": ("_views.screens.agreement.Partners", "views pairs"),
    "Pair": (
        "_views.screens.agreement.Pair",
        "first second first_directions second_directions correlations",
    ),
    "UsualDiscord": ("_views.screens.agreement.UsualDiscord", "partners mean covariance"),
    "Discount": (
        "_views.screens.discount.Discount",
        "rule=fusion calibration=scaling partners lone_gains fading coefficients informed "
        "conflict_limit",
    ),
    # Model reference
    "ReferenceScorer": (
        "_reference.output_scorer.OutputScorer",
        "settings classes method main n_models keys fitted cutoff consult cut consulted graded "
        "needs_every_class",
    ),
    "ModelOutputs": ("_data.outputs.OutputRows", "matrices formats"),
    "AnswerScorer": (
        "_reference.answer_scorer.AnswerScorer",
        "settings classes method main n_models keys consult cut consulted "
        "scales allowed answer_type class_list set_columns",
    ),
    "ClassList": ("_core.class_list.ClassList", "names is_free is_closed"),
    "AnswerRows": ("_data.answer_layout.AnswerRows", "matrices"),
    # Files
    "Recording": ("_data.recording.Recording", "channels steps in_seconds"),
    "Source": (
        "_data.source.Source",
        "id label group ignore file_per_view class_columns answers header transposed "
        "segment time device recording encoding has_listed_classes",
    ),
    # Images
    "ImageModel": ("torch._images.model.ImageModel", "recipe n_members reference normal has_main"),
    "NormalImages": ("torch._images.novelty.NormalImages", "centre directions scales ranges"),
    "Recipe": (
        "torch._images.recipe.Recipe",
        "classes side size backbones frozen epochs seed data_digest",
    ),
    "Backbone": (
        "_data.images.backbones.Backbone",
        "name config mean deviation weights flipped size",
    ),
    "Member": ("torch._images.recipe.Member", "recipe weights"),
}

# Functions that a part goes through once it is built.
ONCE_BUILT = {"Core": "_gate.certifying.up_to_date"}
