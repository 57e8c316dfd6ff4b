"""Models for CTranslate2, and their cards."""
