"""Excel's workbooks, through openpyxl, which is imported only for a batch that has one."""
