"""The causes of invalid input. A program reads one from `InputError.code`."""

from enum import Enum


class ErrorCode(str, Enum):
    """The cause of an InputError. Each value is stable, unlike the wording of the messages."""

    # Options and configuration
    UNKNOWN_OPTION = "unknown_option"
    INVALID_OPTION = "invalid_option"  # its value has the wrong type or is out of range
    MISSING_OPTION = "missing_option"
    UNUSED_OPTION = "unused_option"  # it would have no effect
    CONFLICTING_OPTIONS = "conflicting_options"
    INVALID_CONFIG = "invalid_config"
    INVALID_FILTER = "invalid_filter"
    UNKNOWN_MEASURE = "unknown_measure"
    INVALID_MEASURE = "invalid_measure"  # its cutoff, its parameters, or its use in a check
    LIMIT_EXCEEDED = "limit_exceeded"

    # The environment
    MISSING_DEPENDENCY = "missing_dependency"
    UNSUPPORTED_BY_ENGINE = "unsupported_by_engine"

    # Sources
    INVALID_PATH = "invalid_path"
    CREDENTIALS_IN_PATH = "credentials_in_path"
    SOURCE_NOT_FOUND = "source_not_found"
    SOURCE_CHANGED = "source_changed"
    EMPTY_SOURCE = "empty_source"
    INCOMPLETE_SOURCE = "incomplete_source"  # its writer failed, or some of its files are missing
    UNREADABLE_SOURCE = "unreadable_source"  # it is corrupt, truncated or inaccessible
    INCONSISTENT_SOURCE = "inconsistent_source"  # its files or columns disagree
    NO_MATCHING_ROWS = "no_matching_rows"
    UNSUPPORTED_FORMAT = "unsupported_format"
    AMBIGUOUS_FORMAT = "ambiguous_format"
    INVALID_ENCODING = "invalid_encoding"
    MALFORMED_RECORD = "malformed_record"

    # Columns and values
    MISSING_COLUMN = "missing_column"
    AMBIGUOUS_COLUMN = "ambiguous_column"
    INVALID_COLUMN_TYPE = "invalid_column_type"
    INVALID_VALUE = "invalid_value"
    ALTERED_IDS = "altered_ids"  # by a spreadsheet, or by a cast to a number

    # Qrels, runs and queries
    DUPLICATE_DOCUMENT = "duplicate_document"
    DUPLICATE_QUERY = "duplicate_query"
    DUPLICATE_RUN_NAME = "duplicate_run_name"
    CONFLICTING_VALUES = "conflicting_values"  # two grades of a pair, or two slices of a query
    MIXED_RUNS = "mixed_runs"
    AMBIGUOUS_ORDER = "ambiguous_order"
    INVALID_RANKS = "invalid_ranks"
    UNRANKED_RUN = "unranked_run"
    SHORTENED_LISTS = "shortened_lists"
    SWAPPED_INPUTS = "swapped_inputs"
    SUSPICIOUS_GRADES = "suspicious_grades"
    NO_RELEVANT_DOCUMENTS = "no_relevant_documents"
    NO_COMMON_IDS = "no_common_ids"
    UNKNOWN_QUERY = "unknown_query"

    # A classifier's table
    AMBIGUOUS_CLASSES = "ambiguous_classes"
    UNKNOWN_CLASS = "unknown_class"
    AMBIGUOUS_SCORES = "ambiguous_scores"
    AGGREGATED_ROWS = "aggregated_rows"

    # Outputs, results and stores
    OUTPUT_EXISTS = "output_exists"
    UNSAFE_OUTPUT = "unsafe_output"  # writing it would damage an input or an unmanaged file
    OUTPUT_LOCKED = "output_locked"
    RESULT_NOT_FOUND = "result_not_found"
    RESULT_RELEASED = "result_released"
    CORRUPT_RESULT = "corrupt_result"
    NEWER_FORMAT = "newer_format"
    WRONG_RESULT_TYPE = "wrong_result_type"
    INCOMPARABLE_RESULTS = "incomparable_results"
    UNPUBLISHED_DATES = "unpublished_dates"
